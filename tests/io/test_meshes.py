import base64
import json
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pointel.errors import PointelError
from pointel.io import attribute, read

from . import file_builders as build
from .file_builders import SQUARE


def area_vectors(shape):
    a, b, c = shape.points[shape.faces.T]
    return np.cross(b - a, c - a) / 2


@pytest.mark.parametrize("start", range(7))
@pytest.mark.parametrize("turn", [1, -1])
def test_a_concave_polygon_keeps_its_area_and_winding(read_as, start, turn):
    ell = np.array([[0, 0], [1, 0], [3, 0], [3, 1], [1, 1], [1, 3], [0, 3]])
    points = np.insert(ell, 0, 7, axis=1) + 5e6
    ring = np.roll(range(7), start)[::turn].tolist()
    areas = turn * area_vectors(read_as(".off", build.off(points, [ring])))[:, 0]
    assert len(areas) == 5 and areas.min() >= 0 and areas.sum() == 5


@pytest.mark.parametrize("suffix", ["ply", "off", "obj"])
@pytest.mark.parametrize("row", [4, -9, 1.5])
def test_a_face_must_use_real_vertices(read_as, suffix, row):
    with pytest.raises(PointelError, match="a face uses vertex"):
        read_as(f".{suffix}", getattr(build, suffix)(SQUARE, [[0, 1, row]]))


def test_ply_strips_and_other_elements(read_as):
    header = "ply\nformat ascii 1.0\nelement camera 1\nproperty float x\nelement vertex 4\n"
    header += "property float x\nproperty float y\nproperty float z\n"
    header += "element tristrips 1\nproperty list int int vertex_indices\nend_header\n"
    shape = read_as(".ply", f"{header}9\n{build.lines(SQUARE)}8 0 1 3 2 -1 0 1 2\n")
    assert shape.faces.tolist() == [[0, 1, 3], [3, 1, 2], [0, 1, 2]]


def test_off_with_glued_counts_comments_and_colours(read_as):
    vertices = build.lines([*point, 255, 0, 51] for point in SQUARE)
    shape = read_as(".off", f"COFF4 1 0 # made up\n\n{vertices}4 0 1 2 3 9 8 7\n")
    assert shape.faces.tolist() == [[0, 1, 2], [0, 2, 3]]
    assert shape.face_fields["green"].tolist() == [8, 8]
    assert_allclose(attribute(shape, "colour"), [[1, 0, 0.2]] * 4)


def test_obj_negative_indices_count_back_from_their_own_line(read_as):
    triangle = "v 0 0 0\n v 1 0 0 # note\nv 0 1 0 1\nusemtl a\nf -3 \\\n -2 -1\n"
    shape = read_as(".obj", "mtllib absent.mtl\n" + triangle * 2)
    assert shape.faces.tolist() == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize(("face", "kept"), [("1//1 2//2 3//3", True), ("1//2 2//1 3//3", False)])
def test_obj_normals_are_kept_only_where_they_belong_to_the_vertices(read_as, face, kept):
    shape = read_as(".obj", "v 0 0 0\nvn 0 0 1\n" * 3 + f"f {face}\n")
    assert ("nz" in shape.fields) == kept


def test_gltf_applies_nested_transforms_to_each_use_of_a_mesh(read_as):
    nodes = [
        {"children": [1, 2], "translation": [10, 0, 0], "rotation": [0, 0, 0.5**0.5, 0.5**0.5]},
        {"mesh": 0, "scale": [2, -3, 1]},
        {"mesh": 0, "matrix": [1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 5, 1]},
    ]
    shape = read_as(".glb", build.glb(*build.gltf(SQUARE, [0, 1, 2], nodes=nodes)))
    assert shape.up == "y"
    assert_allclose(shape.points[[2, 6]], [[13, 2, 0], [9, 1, 5]])
    assert_allclose(area_vectors(shape)[:, 2], [3, 0.5])


@pytest.mark.parametrize(("mode", "rows"), [(5, [0, 1, 3, 2]), (6, [0, 1, 2, 3])])
def test_gltf_strips_and_fans(read_as, mode, rows):
    shape = read_as(".glb", build.glb(*build.gltf(SQUARE, rows, mode)))
    assert area_vectors(shape)[:, 2].tolist() == [0.5, 0.5]


def test_gltf_sparse_points(read_as):
    tree, buffer = build.gltf(SQUARE + 1, [2], mode=0)
    del tree["accessors"][0]["bufferView"]
    rows = {"bufferView": 1, "componentType": 5125}
    tree["accessors"][0]["sparse"] = {"count": 1, "indices": rows, "values": {"bufferView": 0}}
    del tree["meshes"][0]["primitives"][0]["indices"]
    shape = read_as(".glb", build.glb(tree, buffer))
    assert shape.points[:, 0].tolist() == [0, 0, 1, 0] and shape.faces is None


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"extensionsRequired": ["EXT_meshopt_compression"]}, "meshopt"),
        ({"nodes": [{"mesh": 0, "children": [0]}]}, "node 0 occurs twice"),
    ],
)
def test_gltf_refusals(read_as, changes, message):
    with pytest.raises(PointelError, match=message):
        read_as(".glb", build.glb(*build.gltf(SQUARE, [0, 1, 2], **changes)))


def test_gltf_buffers_come_only_from_its_own_folder(tmp_path):
    tree, buffer = build.gltf(SQUARE, [0, 1, 2])
    folder, outside = tmp_path / "asset", tmp_path / "outside.bin"
    folder.mkdir()
    outside.write_bytes(buffer)
    (folder / "my data.bin").write_bytes(buffer)
    (folder / "link.bin").symlink_to(outside)

    def read_with(uri):
        tree["buffers"][0]["uri"] = uri
        (folder / "shape.gltf").write_text(json.dumps(tree))
        return read(folder / "shape.gltf")

    for uri in "my%20data.bin", "link.bin", "data:;base64," + base64.b64encode(buffer).decode():
        assert read_with(uri).points.tolist() == SQUARE.tolist()
    for uri in "../outside.bin", "%2e%2e/outside.bin", str(outside), outside.as_uri():
        with pytest.raises(PointelError, match="outside its own folder"):
            read_with(uri)


def test_gltf_points_are_those_that_its_indices_name(read_as):
    shape = read_as(".glb", build.glb(*build.gltf(SQUARE, [3, 1], mode=0)))
    assert shape.points.tolist() == SQUARE[[3, 1]].tolist()


def test_gltf_skinned_mesh_is_placed_by_its_joints_and_not_its_node(read_as):
    nodes = [{"mesh": 0, "skin": 0, "translation": [99, 0, 0]}, {"translation": [0, 0, 2]}]
    tree, buffer = build.gltf(SQUARE, [0, 1, 2], nodes=nodes, skins=[{"joints": [1]}])
    buffer = build.add_attribute(tree, buffer, "JOINTS_0", np.zeros((4, 4), "u1"))
    buffer = build.add_attribute(tree, buffer, "WEIGHTS_0", np.full((4, 4), 0.25, "f4"))
    assert_allclose(read_as(".glb", build.glb(tree, buffer)).points, SQUARE + np.array([0, 0, 2]))


def test_gltf_draco_is_decoded_or_names_its_extra_or_has_a_fallback(read_as, monkeypatch):
    packed = pytest.importorskip("DracoPy").encode(SQUARE, np.array([[0, 1, 2], [0, 2, 3]]))
    tree, buffer = build.gltf(SQUARE, [0, 1, 2, 0, 2, 3])
    draco = {"bufferView": 2, "attributes": {"POSITION": 0}}
    tree["meshes"][0]["primitives"][0]["extensions"] = {"KHR_draco_mesh_compression": draco}
    buffer = build.add_view(tree, buffer, packed)
    optional = build.glb(tree, buffer)
    for accessor in tree["accessors"]:
        del accessor["bufferView"]
    assert_allclose(area_vectors(read_as(".glb", build.glb(tree, buffer)))[:, 2], [0.5, 0.5])
    monkeypatch.setitem(sys.modules, "DracoPy", None)
    assert read_as(".glb", optional).points.tolist() == SQUARE.tolist()
    with pytest.raises(PointelError, match=r"pip install .pointel\[draco\]"):
        read_as(".glb", build.glb(tree, buffer))


@pytest.mark.parametrize("ending", [b"\r", b"\r\n"])
@pytest.mark.parametrize("suffix", ["ply", "off", "obj", "stl"])
def test_other_line_ends_and_decimal_commas(read_as, suffix, ending):
    points = SQUARE[:3] + 0.25
    clean = (
        build.stl(points[None], False)
        if suffix == "stl"
        else getattr(build, suffix)(points, [[0, 1, 2]])
    )
    shape = read_as(f".{suffix}", clean.replace(b"\n", ending).replace(b".25", b",25"))
    assert shape.points.tolist() == points.tolist() and shape.faces.tolist() == [[0, 1, 2]]


@pytest.mark.parametrize("suffix", ["ply", "pcd"])
def test_binary_data_after_a_header_whose_lines_end_in_cr(read_as, suffix):
    points = np.frombuffer(b"\n\r\n\r\0\0\xf0?" * 6).reshape(2, 3)
    is_ply = suffix == "ply"
    content = (
        build.ply(points, (), "binary_little_endian") if is_ply else build.pcd(points, "binary")
    )
    end = content.index(b"end_header\n" if is_ply else b"DATA binary\n") + 12 - is_ply
    shape = read_as(f".{suffix}", content[:end].replace(b"\n", b"\r") + content[end:])
    assert shape.points.tolist() == points.tolist()


def test_stl_whose_count_was_never_filled_in(read_as):
    content = build.stl(SQUARE[[[0, 1, 2], [0, 2, 3]]], True)
    unfinished = content[:80] + bytes(4) + content[84:]
    assert len(read_as(".stl", unfinished).faces) == 2
    with pytest.raises(PointelError, match="damaged"):
        read_as(".stl", unfinished[:-9])


def test_a_compressed_splat_is_named(read_as):
    header = "ply\nformat ascii 1.0\nelement vertex 1\nproperty uint packed_position\nend_header\n"
    with pytest.raises(PointelError, match="compressed Gaussian splat"):
        read_as(".ply", header + "7\n")
