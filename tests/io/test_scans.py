"""LAS, LAZ, E57, PCD and NumPy files."""

import io
import multiprocessing
import struct
from concurrent.futures import ThreadPoolExecutor

import laspy
import numpy as np
import pye57
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pye57 import libe57

from pointel.data.layouts.detect import list_files
from pointel.errors import PointelError
from pointel.io import attribute, from_array, part_labels, read

from .file_builders import SQUARE

SURVEY = np.arange(3 * 60_000).reshape(-1, 3) / 100 + [431_000, 5_402_000, 0]  # two LAZ chunks


def las(points, compressed):
    cloud = laspy.create(point_format=7)
    cloud.header.offsets = points[0]
    cloud.x, cloud.y, cloud.z = points.T
    cloud.classification = np.arange(len(points)) % 3
    cloud.write(file := io.BytesIO(), do_compress=compressed)
    return file.getvalue()


def saved(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


@pytest.mark.parametrize("suffix", [".las", ".LAZ"])
def test_las_whole_and_cut(read_as, suffix):
    content = las(SURVEY, suffix == ".LAZ")
    shape = read_as(suffix, content)
    assert_allclose(shape.points, SURVEY, rtol=0, atol=1e-6)
    assert shape.fields["classification"][:4].tolist() == [0, 1, 2, 0]
    assert attribute(shape, "colour") is None
    with pytest.raises(PointelError, match="truncated"):
        read_as(suffix, content[:-36])


@pytest.mark.parametrize(
    ("place", "message"), [(96, "header bytes"), (100, "header records"), (247, "past the limit")]
)
def test_las_header_claims_are_checked(read_as, place, message):
    content = bytearray(las(SQUARE, True))
    struct.pack_into("<I", content, place, 4_000_000_000)
    with pytest.raises(PointelError, match=message):
        read_as(".laz", content)


def test_a_huge_laz_chunk_table_does_not_abort_the_process(read_as):
    content = bytearray(las(SQUARE, True))
    (table,) = struct.unpack_from("<q", content, *struct.unpack_from("<I", content, 96))
    struct.pack_into("<I", content, table + 4, 4_000_000_000)
    with pytest.raises(PointelError, match="compressed chunks"):
        read_as(".laz", content)


@pytest.mark.parametrize("point_format", range(6, 11))
def test_a_huge_laz_layer_is_refused_before_it_is_allocated(read_as, point_format):
    cloud = laspy.create(point_format=point_format)
    cloud.add_extra_dim(laspy.ExtraBytesParams("part", "u2"))
    cloud.x, cloud.y, cloud.z = SQUARE.T
    cloud.part = [5, 6, 7, 800]
    cloud.write(file := io.BytesIO(), do_compress=True)
    content = bytearray(file.getvalue())
    assert read_as(".laz", content).fields["part"].tolist() == [5, 6, 7, 800]
    first_layer = struct.unpack_from("<I", content, 96)[0] + 8 + cloud.point_format.size + 4
    struct.pack_into("<I", content, first_layer, 2_000_000_000)
    with pytest.raises(PointelError, match="bytes in a compressed chunk"):
        read_as(".laz", content)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_reading_from_threads_and_then_a_forked_child(tmp_path):
    paths = [tmp_path / "a.laz", tmp_path / "a.xyz"]
    paths[0].write_bytes(las(SURVEY, True))
    np.savetxt(paths[1], SURVEY, "%.2f")
    with ThreadPoolExecutor(4) as threads:
        shapes = list(threads.map(read, paths * 2))
    with multiprocessing.get_context("fork").Pool(1) as child:
        shapes += child.map_async(read, paths).get(60)
    for shape in shapes:
        assert_allclose(shape.points, SURVEY, rtol=0, atol=1e-6)


def test_e57_scans_are_posed_and_joined(tmp_path, read_as):
    columns = dict(zip(["cartesianX", "cartesianY", "cartesianZ"], SQUARE.T.copy()))
    columns["intensity"] = np.arange(4.0)
    with pye57.E57(str(tmp_path / "a.e57"), "w") as file:
        file.write_scan_raw(columns | {"cartesianInvalidState": np.int8([0, 2, 0, 0])})
        quarter_turn = np.array([1, 0, 0, 1]) / 2**0.5
        file.write_scan_raw(columns, rotation=quarter_turn, translation=np.array([10.0, 0, 1]))
    with ThreadPoolExecutor(4) as threads:
        shape = list(threads.map(read, [tmp_path / "a.e57"] * 8))[-1]
    turned = [[10, 0, 1], [10, 1, 1], [9, 1, 1], [9, 0, 1]]
    assert_allclose(shape.points, [*SQUARE[[0, 2, 3]], *turned], atol=1e-12)
    assert attribute(shape, "intensity").ravel().tolist() == [0, 2, 3, 0, 1, 2, 3]
    with pytest.raises(PointelError, match="truncated"):
        read_as(".e57", (tmp_path / "a.e57").read_bytes()[:-1024])


def test_pcd_with_the_oldest_header(read_as):
    shape = read_as(".pcd", "COLUMNS x y z\nPOINTS 2\nDATA ascii\n1 2 3\nnan nan nan\n")
    assert_array_equal(shape.points, [[1, 2, 3], [np.nan] * 3])


def test_pcd_padding_and_wide_fields(read_as):
    header = b"FIELDS x y z _ h _\nSIZE 4 4 4 1 2 1\nTYPE F F F U I U\nCOUNT 1 1 1 4 2 1\n"
    header += b"WIDTH 1\nHEIGHT 1\nDATA binary\n"
    shape = read_as(".pcd", header + struct.pack("<3f4x2hx", 1, 2, 3, -4, 5))
    assert shape.points.tolist() == [[1, 2, 3]] and shape.fields == {"h_0": [-4], "h_1": [5]}


@pytest.mark.parametrize("rgb", [0xFFFF0033, np.uint32(0xFF0033).view("f4").item()])
def test_pcd_text_colour_is_printed_as_an_integer_or_a_float(read_as, rgb):
    shape = read_as(".pcd", f"FIELDS x y z rgb\nPOINTS 1\nDATA ascii\n1 2 3 {rgb}\n")
    assert_allclose(attribute(shape, "colour"), [[1, 0, 0.2]])


def test_numpy_files(read_as):
    wide = read_as(".npy", saved(np.save, np.asfortranarray([[1, 2, 3, 4], [5, 6, 7, 8]], ">i2")))
    assert wide.points.tolist() == [[1, 2, 3], [5, 6, 7]]
    assert wide.fields["column4"].tolist() == [4, 8]
    arrays = {"normals": SQUARE[::-1], "points": SQUARE, "faces": [[0, 1, 2]], "part": range(4)}
    mesh = read_as(".npz", saved(np.savez_compressed, **arrays))
    assert mesh.points.tolist() == SQUARE.tolist() and mesh.faces.tolist() == [[0, 1, 2]]
    assert mesh.fields["part"].tolist() == [0, 1, 2, 3]
    assert attribute(mesh, "normals")[0].tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("suffix", "content", "message"),
    [
        (".npy", saved(np.save, np.array([{}])), "pickled"),
        (".npz", saved(np.savez, points=np.array([{}])), "pickled"),
        (".npy", saved(np.save, SQUARE)[:-24], "truncated"),
        (".npz", saved(np.savez, a=SQUARE, b=SQUARE), "Name that one 'points'"),
    ],
    ids=range(4),
)
def test_numpy_refusals(read_as, suffix, content, message):
    with pytest.raises(PointelError, match=message):
        read_as(suffix, content)


@pytest.mark.parametrize(
    "array", [SQUARE[:, :2], SQUARE[0], SQUARE[:0], SQUARE * 1j, np.ones((3, 99)), [[1], [2, 3]]]
)
def test_from_array_names_what_it_refuses(array):
    with pytest.raises(PointelError, match=r"^input 3: it"):
        from_array(array, "input 3")


def test_laz_from_the_first_laszip(read_as):
    """It has one chunk, no chunk table, and a chunk size of 0."""
    cloud = laspy.create(point_format=1)
    cloud.x, cloud.y, cloud.z = SQUARE.T
    cloud.write(file := io.BytesIO(), do_compress=True)
    content = bytearray(file.getvalue())
    settings, (start,) = (
        content.index(b"laszip encoded") + 52,
        struct.unpack_from("<I", content, 96),
    )
    struct.pack_into("<H", content, settings, 1)
    struct.pack_into("<I", content, settings + 12, 0)
    del content[start : start + 8]
    assert read_as(".laz", content).points.tolist() == SQUARE.tolist()
    struct.pack_into("<H", content, settings + 38, 0)
    with pytest.raises(PointelError, match="old version of LASzip"):
        read_as(".laz", content)


def e57(path, limits, **columns):
    columns |= dict(zip(["cartesianX", "cartesianY", "cartesianZ"], SQUARE.T))
    image = libe57.ImageFile(str(path), "w")
    scans, scan, prototype = libe57.VectorNode(image, True), *map(libe57.StructureNode, [image] * 2)
    image.root().set("data3D", scans)
    for group, values in limits.items():
        scan.set(group, node := libe57.StructureNode(image))
        for name, value in values.items():
            node.set(name, libe57.IntegerNode(image, value))
    arrays = {name: np.array(values, float) for name, values in columns.items()}
    buffers = libe57.VectorSourceDestBuffer()
    for name, values in arrays.items():
        prototype.set(name, libe57.FloatNode(image))
        buffers.append(libe57.SourceDestBuffer(image, name, values, 4, True, True))
    points = libe57.CompressedVectorNode(image, prototype, libe57.VectorNode(image, True))
    scan.set("points", points)
    scans.append(scan)
    (writer := points.writer(buffers)).write(4)
    writer.close()
    image.close()
    return read(path)


def test_e57_limits_and_invalid_colours(tmp_path):
    channels = ["colorRed", "colorGreen", "colorBlue"]
    ends = {"Minimum": 0, "Maximum": 1000}
    limits = {"colorLimits": {name + end: ends[end] for name in channels for end in ends}}
    limits["intensityLimits"] = {"intensityMinimum": -2000, "intensityMaximum": 2000}
    colours = {name: [100, 200, 500, 777] for name in channels}
    shape = e57(
        tmp_path / "a.e57",
        limits,
        intensity=[-1000, 0, 0, 2000],
        isColorInvalid=[0, 0, 0, 1],
        **colours,
    )
    assert_allclose(attribute(shape, "colour")[:, 1], [0.1, 0.2, 0.5, 0], atol=1e-6)
    assert attribute(shape, "intensity").ravel().tolist() == [0.25, 0.5, 0.5, 1]
    assert shape.fields["intensity"][0] == -1000
    unseen = e57(tmp_path / "b.e57", limits, isColorInvalid=[1] * 4, **colours)
    assert attribute(unseen, "colour") is None


def test_ptx_scans_are_posed_and_lose_their_fillers(read_as):
    axes = "0 0 0\n1 0 0\n0 1 0\n0 0 1\n"
    beams = "0 0 0 0.5\n1 0 0 0.25 255 0 51\n"
    first = f"2\n1\n{axes}1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1\n{beams}"
    second = f"1\n2\n{axes}0 1 0 0\n-1 0 0 0\n0 0 1 0\n10 20 30 1\n{beams}"
    shape = read_as(".ptx", first + second)
    assert shape.points.tolist() == [[1, 0, 0], [10, 21, 30]]
    assert_allclose(attribute(shape, "colour"), [[1, 0, 0.2]] * 2)
    with pytest.raises(PointelError, match="truncated"):
        read_as(".ptx", first + second[:-20])


def test_camera_frames_are_told_from_stacks_of_clouds(read_as):
    y, x = np.mgrid[:120, :160] / 100
    frame = np.dstack([x, y, np.sin(x * y) + 2, 0 * x + 7])
    for content in (
        saved(np.save, frame),
        saved(np.savez, xyz=frame[..., :3], column4=frame[..., 3]),
    ):
        shape = read_as(".npz" if content.startswith(b"PK") else ".npy", content)
        assert_array_equal(shape.points, frame[..., :3].reshape(-1, 3))
        assert (shape.fields["column4"] == 7).all()
    with pytest.raises(PointelError, match="120 clouds"):
        read_as(".npy", saved(np.save, np.random.default_rng(0).normal(size=(120, 160, 3))))


def test_kitti_scans_are_told_from_other_bin_files(tmp_path):
    random = np.random.default_rng(0)
    scan = np.float32(random.uniform([-40, -40, -2, 0], [40, 40, 1, 1], (600, 4)))
    files = {
        "velodyne/kitti.bin": scan,
        "nuscenes.pcd.bin": np.float32(np.column_stack([scan, np.arange(600) % 32])),
        "weights.bin": np.float32(random.normal(size=2400)),
        "indices.bin": np.arange(2400, dtype="u4"),
        "three.bin": np.float32(random.uniform([10, 0, 0], [20, 5, 1], (800, 3))),
        "buffer.bin": scan,
        "buffer.gltf": scan[:1],
        "labels/kitti.label": np.uint32(np.arange(600) % 2 * 30 + 10 + (5 << 16)),
    }
    for name, values in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        values.tofile(tmp_path / name)
    found = [entry.name for entry in list_files(tmp_path)]
    assert found == ["buffer.gltf", "nuscenes.pcd.bin", "velodyne/kitti.bin"]
    for name in found[1:]:
        assert_array_equal((shape := read(tmp_path / name)).points, scan[:, :3])
    assert set(part_labels(shape, "a").ids) == {10, 40} and set(shape.fields["instance"]) == {5}
    with pytest.raises(PointelError, match="not a whole KITTI scan"):
        read(tmp_path / "weights.bin")
