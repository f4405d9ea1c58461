"""Degrees, mixed units, withheld points and no-data values."""

import struct

import laspy
import numpy as np
import pytest

from pointel.config import Preparation
from pointel.data.preprocess import prepare
from pointel.errors import PointelError
from pointel.io import UNLABELLED, Shape, part_labels, read, to_cartesian, withheld, write_labelled

METRES = np.random.default_rng(0).uniform(0, [12, 7, 5], (300, 3))
# At 45 degrees north, a degree is 78,847 m to the east and 111,132 m to the north.
DEGREES = METRES / [78_847, 111_132, 1] + [7.5, 45, 300]
FEET = [1, 1, 1 / 0.3048]
WGS84 = 'GEOGCS["WGS 84",DATUM["W",SPHEROID["W",6378137,298.25]],UNIT["degree",0.01745]]'
UTM = f'PROJCS["UTM",{WGS84},PROJECTION["Transverse_Mercator"],UNIT["metre",1]]'
IN_FEET = 'VERT_CS["NAVD88",VERT_DATUM["N",2005],UNIT["foot",0.3048]]'
WKT2 = 'GEOGCRS["W",DATUM["W",ELLIPSOID["W",6378137,298.25,LENGTHUNIT["metre",1]]]]'


def las(path, points, crs=None, point_format=6):
    header = laspy.LasHeader(version="1.4", point_format=point_format)
    header.offsets, header.scales = points.min(0), np.ptp(points, axis=0) / 1e8
    if isinstance(crs, str):
        header.vlrs.append(laspy.VLR("LASF_Projection", 2112, "", crs.encode() + b"\0"))
    elif crs:
        keys = [1, 1, 0, len(crs), *(n for key in crs for n in (key, 0, 1, crs[key]))]
        data = struct.pack(f"<{len(keys)}H", *keys)
        header.vlrs.append(laspy.VLR("LASF_Projection", 34735, "", data))
    data = laspy.LasData(header)
    data.x, data.y, data.z = points.T
    data.write(path)
    return data


def assert_in_metres(shape):
    points = to_cartesian(shape).points[: len(METRES)]
    np.testing.assert_allclose(points - points[0], METRES - METRES[0], atol=2e-3)


@pytest.mark.parametrize(
    ("points", "crs"),
    [
        (DEGREES, {1024: 2, 2048: 4326}),
        (DEGREES * FEET, {2048: 4269, 4099: 9002}),
        (DEGREES, WGS84),
        (DEGREES, WKT2),
        (DEGREES * FEET, f'COMPD_CS["both",{WGS84},{IN_FEET}]'),
        (DEGREES, None),
        (METRES * FEET, f'COMPD_CS["both",{UTM},{IN_FEET}]'),
        (METRES * FEET, {1024: 1, 3072: 26910, 4096: 8228}),
        (METRES / FEET, {1024: 1, 3072: 2903, 3076: 9002, 4099: 9001}),
        (METRES, {1024: 1, 3072: 2903, 2048: 4152, 3076: 9003, 4099: 9003}),
        (METRES + 5e5, WGS84),
        (METRES[:, [2, 0, 1]] + [6_378_137, 0, 0], {1024: 3}),
    ],
)
def test_las_is_read_as_stored_and_prepared_in_one_unit(tmp_path, points, crs):
    las(tmp_path / "a.las", points, crs)
    shape = read(tmp_path / "a.las")
    np.testing.assert_allclose(shape.points, points, atol=1e-6)
    assert_in_metres(shape)
    extents = np.ptp(prepare(shape, Preparation(), "a"), axis=0)
    np.testing.assert_allclose(extents / extents[0], [1, 7 / 12, 5 / 12], atol=0.02)
    write_labelled(tmp_path / "b.las", shape, np.zeros(300, int), np.ones(300), unlabelled=-1)
    assert np.array_equal(read(tmp_path / "b.las").points, shape.points)


@pytest.mark.parametrize(
    ("header", "points"),
    [
        ("x y z", DEGREES),
        ("x y z", np.vstack([DEGREES, np.zeros((200, 3))])),
        ("Latitude Longitude Alt", DEGREES[:, [1, 0, 2]]),
        ("", DEGREES + np.array([-130, 0, 0])),
        ("", DEGREES[:, [1, 0, 2]] + [0, 130, 0]),
    ],
)
def test_degrees_in_text(tmp_path, header, points):
    np.savetxt(tmp_path / "a.txt", points, header=header, comments="")
    assert_in_metres(read(tmp_path / "a.txt"))


def test_degrees_in_an_unknown_order_are_refused(tmp_path):
    np.savetxt(tmp_path / "a.xyz", DEGREES)
    with pytest.raises(PointelError, match=r"^a: .*degrees.*header"):
        prepare(read(tmp_path / "a.xyz"), Preparation(), "a")


@pytest.mark.parametrize("points", [METRES * [1e-3, 1e-3, 2] + 30, METRES * [1e-5, 1e-5, 1]])
def test_thin_things_are_not_taken_for_degrees(points):
    shape = Shape(points)
    assert to_cartesian(shape) is shape


@pytest.mark.parametrize("point_format", [0, 3, 6, 8])
def test_withheld_points(tmp_path, point_format):
    data = las(tmp_path / "a.las", METRES, point_format=point_format)
    assert withheld(read(tmp_path / "a.las")) is None
    data.withheld = marked = np.arange(300) % 7 == 0
    data.write(tmp_path / "a.las")
    assert np.array_equal(withheld(read(tmp_path / "a.las")), marked)


@pytest.mark.parametrize(
    ("code", "no_data"), [("u1", 255), ("i4", -9999), ("f4", -3.4e38), ("f8", 1.7e308)]
)
def test_no_data_is_unlabelled(tmp_path, code, no_data):
    data = las(tmp_path / "a.las", METRES)
    data.add_extra_dim(laspy.ExtraBytesParams("tree", code, no_data=[no_data]))
    data.tree = np.resize(np.array([1, 2, no_data], code), 300)
    data.write(tmp_path / "a.las")
    assert part_labels(read(tmp_path / "a.las"), "a").ids[:3].tolist() == [1, 2, UNLABELLED]
