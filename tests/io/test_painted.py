"""Textures and materials, and parts that are groups or colours."""

import io

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from pointel.config import Labelling, Preparation
from pointel.data.parts import find_parts, open_labelled
from pointel.errors import PointelError
from pointel.io import UNLABELLED, Shape, attribute, part_labels, part_names, read, write_labelled

from . import file_builders as build
from .file_builders import SQUARE

# Red above and blue below, so that a square with v along y is blue where y is 0.
Image.fromarray(np.uint8([[[255, 0, 0]], [[0, 0, 255]]])).save(PNG := io.BytesIO(), "PNG")
BLUE_THEN_RED = [[0, 0, 1], [0, 0, 1], [1, 0, 0], [1, 0, 0]]
VERTICES = build.obj(SQUARE).decode()
POINTS = np.random.default_rng(0).normal(size=(300, 3))


def named(shape, field):
    labels = part_labels(shape, "a", field=field)
    return [part_names(shape, labels).get(part) for part in labels.ids.tolist()]


def test_textures_give_colour(tmp_path):
    (tmp_path / "my map.png").write_bytes(PNG.getvalue())
    (tmp_path / "a.mtl").write_text("newmtl m\nKd 0.5 0.5 0.5\nmap_Kd -s 1 1 1 C:\\x\\my map.png\n")
    uv = build.lines(["vt", x, y] for x, y, _ in SQUARE)
    (tmp_path / "a.obj").write_text(f"mtllib a.mtl\n{VERTICES}{uv}usemtl m\nf 1/1 2/2 3/3 4/-1\n")
    (tmp_path / "a.ply").write_text(
        "ply\nformat ascii 1.0\ncomment TextureFile my map.png\nelement vertex 4\n"
        "property float x\nproperty float y\nproperty float z\nelement face 1\n"
        "property list uchar int vertex_indices\nproperty list uchar float texcoord\nend_header\n"
        f"{build.lines(SQUARE)}4 0 1 2 3 8 0 0 1 0 1 1 0 1\n"
    )
    material = {"pbrMetallicRoughness": {"baseColorTexture": {"index": 0}}}
    more = {"materials": [material], "textures": [{"source": 0}], "images": [{"bufferView": 2}]}
    tree, buffer = build.gltf(SQUARE, [0, 1, 2, 0, 2, 3], **more)
    tree["meshes"][0]["primitives"][0]["material"] = 0
    buffer = build.add_view(tree, buffer, PNG.getvalue())
    buffer = build.add_attribute(tree, buffer, "TEXCOORD_0", np.float32(1 - SQUARE[:, :2]))
    (tmp_path / "a.glb").write_bytes(build.glb(tree, buffer))
    for name in "a.obj", "a.ply", "a.glb":
        shape, out = read(tmp_path / name), tmp_path / "out.ply"
        assert_allclose(attribute(shape, "colour"), BLUE_THEN_RED)
        write_labelled(out, shape, np.zeros(4, int), np.ones(4), unlabelled=-1)
        assert read(out).fields["red"].tolist() == [0, 0, 255, 255]
    (tmp_path / "my map.png").unlink()
    assert attribute(read(tmp_path / "a.obj"), "colour") is None


def test_materials_are_painted_parts(tmp_path):
    (tmp_path / "a.mtl").write_text("newmtl one\nKd 1 0 0\nnewmtl two\nKd 0 0,2 1\n")
    faces = "usemtl one\nf 1 2 3\nusemtl two\nf 1 3 4\n"
    (tmp_path / "a.obj").write_text(f"mtllib a.mtl\n{VERTICES}{faces}")
    assert named(read(tmp_path / "a.obj"), "color") == ["#ff0000", "#0033ff"]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("f|g Seat|f|g leg|f|g seat|f", [None, "seat", "leg", "seat"]),
        ("o chair|g seat|f|g default|f", ["seat", None]),
        ("o leg.001|g leg_Cube|f|o back|g back_Cube|f", ["leg", "back"]),
    ],
)
def test_obj_groups(read_as, lines, expected):
    text = "\n".join("f 1 2 3" if line == "f" else line for line in lines.split("|"))
    shape = read_as(".obj", VERTICES + text)
    assert named(shape, "group") == expected
    assert part_labels(shape, "a") is None


def test_a_name_is_one_part_in_every_file(read_as, tmp_path):
    nodes = [{"children": [1, 2], "name": "Leg"}, {"mesh": 0, "name": "seat"}, {"mesh": 0}]
    scene = read_as(".glb", build.glb(*build.gltf(SQUARE, [0, 1, 2], nodes=nodes)))
    mesh = read_as(".obj", f"{VERTICES}g leg\nf 1 2 3\ng seat\nf 1 3 4\n")
    write_labelled(tmp_path / "out.ply", scene, np.zeros(8, int), np.ones(8), unlabelled=-1)
    expected = part_labels(mesh, "a", field="group").ids[::-1].tolist()
    for shape in scene, read(tmp_path / "out.ply"):
        assert part_labels(shape, "a", field="group").ids.tolist() == expected


def painted(colours):
    return Shape(POINTS, fields=dict(zip(["red", "green", "blue"], colours.T)))


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(256), np.uint16(257), 1 / 255])
def test_a_colour_is_one_part_at_any_depth(scale):
    colours = np.resize(np.uint8([[220, 40, 1], [255, 254, 0]]), (300, 3))
    assert named(painted(colours * scale), "colour")[:2] == ["#dc2801", "#fffe00"]


def test_blended_colours_are_unlabelled_and_photographs_refused():
    photograph = np.random.default_rng(0).integers(0, 256, (300, 3), np.uint8)
    with pytest.raises(PointelError, match="300 different colours"):
        part_labels(painted(photograph), "a", field="colour")
    photograph[:140], photograph[140:280] = 0, 255
    ids = part_labels(painted(photograph), "a", field="colour").ids
    assert set(ids.tolist()) == {0, 0xFFFFFF, UNLABELLED}


def test_group_names_become_part_names_and_are_offered(tmp_path):
    for index, other in enumerate(["back", "leg"]):
        vertices = build.obj(POINTS[4 * index :][:4]).decode()
        (tmp_path / f"{index}.obj").write_text(f"{vertices}g {other}\nf 1 2 3\ng seat\nf 1 3 4\n")
    with pytest.raises(PointelError, match="could serve: 'group'"):
        open_labelled(tmp_path, Preparation(points=64), Labelling(), False)
    dataset, found = open_labelled(
        tmp_path, Preparation(points=64), Labelling(field="group"), False
    )
    assert sorted(find_parts(dataset, found, np.arange(2), True)[0]) == ["back", "leg", "seat"]


def test_pointcept_folders(tmp_path):
    for index, name in enumerate(["train/a", "train/b", "val/c"]):
        (folder := tmp_path / name).mkdir(parents=True)
        np.save(folder / "coord.npy", POINTS[index * 100 :][:100])
        np.save(folder / "color.npy", np.full((100, 3), 51, np.uint8))
        np.save(folder / "segment.npy", np.arange(100)[:, None] % 3 - 1)
    preparation = Preparation(points=64, inputs=("colour",))
    dataset, found = open_labelled(tmp_path, preparation, Labelling(), False)
    assert [(entry.split, entry.label) for entry in dataset.entries][1:] == [
        ("train", None),
        ("val", None),
    ]
    assert found[2].tolist() == [0, 1] and not dataset.listing.passed_over
    np.save(folder / "segment.npy", np.full(100, 7))
    assert open_labelled(tmp_path, preparation, Labelling(), False)[1][2].tolist() == [7]
