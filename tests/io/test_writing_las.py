"""LAS and LAZ keep all that they had."""

import errno
import io
import json
import pickle
import struct
from dataclasses import replace

import laspy
import numpy as np
import pytest
from laspy.vlrs.vlrlist import VLRList

from pointel.errors import PointelError
from pointel.io import UNLABELLED, Shape, part_labels, read, write_labelled
from pointel.io.formats.las import writer
from pointel.io.labelled import Labelled

CRS = laspy.VLR("LASF_Projection", 2112, "crs", b'LOCAL_CS["site"]\0')


def scan(path, point_format=6, rows=30, extra=True):
    """Random bytes in every dimension, on a grid finer than float64 at its offset."""
    header = laspy.LasHeader(point_format=point_format)
    header.scales, header.offsets = np.array([1e-11, 0.01, 0.25]), np.array([4e6, -7.5, 0])
    header.file_source_id, header.system_identifier = 77, "scanner"
    header.vlrs.append(CRS)
    if extra:
        header.add_extra_dim(
            laspy.ExtraBytesParams("depth", "i2", scales=[0.1], offsets=[3], no_data=[-9])
        )
    noise = np.random.default_rng(0).bytes(rows * header.point_format.size)
    records = laspy.PackedPointRecord.from_buffer(bytearray(noise), header.point_format)
    if point_format >= 6:
        records["scanner_channel"] = np.zeros(rows, np.uint8)
    data = laspy.LasData(header, records)
    if point_format >= 6:
        data.evlrs = VLRList([laspy.VLR("survey", 5, "notes", b"windy")])
    data.write(path)
    return path


def label(shape, out, **options):
    labels = np.arange(len(shape.points)) % 5 - 1
    write_labelled(out, shape, labels, (labels / 4).astype(np.float32), unlabelled=-1, **options)
    found = laspy.read(out)
    assert (found["label"] == labels).all() and (found["confidence"] == labels / 4).all()
    return found


def assert_kept(before, after, moved=()):
    for name in before.points.array.dtype.names:
        kept = after.points.array[f"original_{name}" if name in moved else name]
        assert kept.tobytes() == before.points.array[name].tobytes(), name
    for name in "scales", "offsets", "mins", "maxs", "number_of_points_by_return":
        assert (getattr(after.header, name) == getattr(before.header, name)).all()
    for name in "version", "file_source_id", "system_identifier", "creation_date":
        assert getattr(after.header, name) == getattr(before.header, name)
    for old, new in (before.vlrs, after.vlrs), (before.evlrs or [], after.evlrs or []):
        held = {(each.user_id, each.record_id): each.record_data_bytes() for each in new}
        for each in old:
            assert held[each.user_id, each.record_id].startswith(each.record_data_bytes())


@pytest.mark.parametrize("point_format", range(11))
@pytest.mark.parametrize(("source", "suffix"), [(".las", ".laz"), (".laz", ".las")])
def test_everything_is_kept(tmp_path, point_format, source, suffix):
    path = scan(tmp_path / f"in{source}", point_format)
    after = label(read(path), tmp_path / f"out{suffix}")
    assert_kept(laspy.read(path), after)
    assert after.point_format.id == point_format
    assert after.header.are_points_compressed == (suffix == ".laz")


@pytest.mark.parametrize(("old", "new"), [(0, 2), (1, 3), (3, 3), (4, 5), (6, 7), (8, 8), (9, 10)])
def test_colour(tmp_path, old, new):
    path = scan(tmp_path / "in.las", old)
    after = label(read(path), tmp_path / "out.laz", colours=np.tile(np.uint8([255, 0, 1]), (30, 1)))
    assert_kept(laspy.read(path), after, moved=("red", "green", "blue"))
    assert after.point_format.id == new
    assert set(zip(after.red, after.green, after.blue)) == {(65_535, 0, 257)}


def test_many_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "CHUNK_ROWS", 700)
    path = scan(tmp_path / "in.las", rows=60_000)
    assert_kept(laspy.read(path), label(pickle.loads(pickle.dumps(read(path))), tmp_path / "o.laz"))


def test_bytes_without_a_descriptor(tmp_path):
    path = scan(tmp_path / "in.las")
    path.write_bytes(path.read_bytes().replace(b"LASF_Spec", b"elsewhere"))
    shape = read(path)
    after = label(shape, tmp_path / "out.las")
    assert all((after[f"ExtraBytes_{n}"] == shape.fields[f"ExtraBytes_{n}"]).all() for n in (0, 1))


def test_names_and_the_unlabelled_id(tmp_path):
    after = label(read(scan(tmp_path / "in.las")), tmp_path / "out.las", names={2: "wing"})
    assert json.loads(after.vlrs.get_by_id("pointel")[0].record_data)["names"] == {"2": "wing"}
    assert after.vlrs.get("ExtraBytesVlr")[0].extra_bytes_structs[1].no_data.tolist() == [-1]


def test_waveforms_are_found_again(tmp_path):
    path = scan(tmp_path / "in.las", 4)
    data = bytearray(path.read_bytes())
    struct.pack_into("<Q", data, 227, len(data))
    waves = struct.pack("<2x16sHQ32x", b"LASF_Spec", 65_535, 4) + b"wave"
    path.write_bytes(data + waves)
    start = label(read(path), tmp_path / "out.las").header.start_of_waveform_data_packet_record
    assert (tmp_path / "out.las").read_bytes()[start:] == waves


def test_cut_records_are_refused(tmp_path):
    path = scan(tmp_path / "in.las")
    path.write_bytes(path.read_bytes()[:-2])
    with pytest.raises(PointelError, match=r"out\.las: .*cut"):
        label(read(path), tmp_path / "out.las")


def test_a_changed_shape_is_written_as_it_is_now(tmp_path):
    shape = read(scan(tmp_path / "in.las"))
    after = label(replace(shape, points=shape.points + 5), tmp_path / "out.las")
    np.testing.assert_allclose(after.xyz, shape.points + 5, rtol=0, atol=0.01)
    assert after.vlrs[0].string == 'LOCAL_CS["site"]'
    shape.fields["withheld"][:] = 1
    assert np.all(label(shape, tmp_path / "out.las").withheld)


def test_other_inputs_use_standard_dimensions_where_they_fit(tmp_path):
    points = np.array([[500_000.001, 0.5, 7], [500_900.123, 2.0**-20, 7]])
    fields = {"classification": [2.0, 6.0], "intensity": [0.5, 3], "return_number": [1, 16]}
    shape = Shape(points, fields={name: np.array(each) for name, each in fields.items()})
    after = label(shape, tmp_path / "out.las")
    np.testing.assert_allclose(after.xyz, points, rtol=3e-16, atol=0)
    assert after.classification.tolist() == [2, 6]
    assert after["original_intensity"].tolist() == [0.5, 3]
    assert after["original_return_number"].tolist() == [1, 16]


def test_a_full_disk_keeps_its_cause():
    class Full(io.BytesIO):
        def write(self, data):
            if self.tell() + len(data) > 2000:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data)

    shape = Shape(np.random.default_rng(0).normal(size=(2000, 3)))
    labelled = Labelled(shape, {"label": np.zeros(2000, int)}, {}, "label", -1, {}, False)
    with pytest.raises(OSError, match="No space"):
        writer.write_laz(Full(), labelled)


def test_samples(real_data, tmp_path):
    names = "laspy_1_4_w_evlr.laz laspy_plane.laz laspy_vegetation_1_3.las pdal_autzen-utm.las"
    for name in names.split():
        path, out = real_data / "formats" / name, tmp_path / "out.laz"
        assert_kept(laspy.read(path), label(read(path), out))
        assert set(part_labels(read(out), name, field="label").ids) == {UNLABELLED, 0, 1, 2, 3}


def test_a_crs_in_geotiff_keys_gets_a_point_format_that_allows_them(tmp_path):
    data = laspy.read(scan(tmp_path / "in.las", 1))
    keys = struct.pack("<8H", 1, 1, 0, 1, 3072, 0, 1, 26910)
    data.header.vlrs = [laspy.VLR("LASF_Projection", 34735, "", keys)]
    data.write(tmp_path / "in.las")
    shape = read(tmp_path / "in.las")
    after = label(replace(shape, points=shape.points + 5), tmp_path / "out.las")
    assert after.point_format.id == 1 and not after.header.global_encoding.wkt
    assert after.vlrs[0].record_data_bytes() == keys


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize("fault", ["twice", "stale", "extended", "split"])
def test_odd_descriptors_are_read_and_written_rightly(tmp_path, fault, suffix):
    data = laspy.create(point_format=6)
    data.add_extra_dims([laspy.ExtraBytesParams(name, "u2") for name in ("part", "copy")])
    data.x = data.y = data.z = data.part = data["copy"] = np.arange(9)
    own = data.vlrs.extract("ExtraBytesVlr")[0].record_data_bytes()
    first = own[:192]
    described = {"twice": [first * 2], "stale": [own + first], "split": [first, own[192:]]}
    data.vlrs.extend(laspy.VLR("elsewhere", 4, "", each) for each in described.get(fault, []))
    data.evlrs = VLRList([laspy.VLR("elsewhere", 4, "", own)] * (fault == "extended"))
    data.write(path := tmp_path / f"in{suffix}")
    path.write_bytes(path.read_bytes().replace(b"elsewhere", b"LASF_Spec"))
    assert part_labels(read(path), "in").ids.tolist() == list(range(9))
    assert label(read(path), tmp_path / "out.laz").part.tolist() == list(range(9))
