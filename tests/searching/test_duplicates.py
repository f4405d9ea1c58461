import csv
import json
import logging

import numpy as np
import pytest
import trimesh
from helpers import TOY, cloud, json_lines, save
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from scipy.spatial.transform import Rotation

import pointel
from pointel import PointelError
from pointel.searching import copies, store


def extruded(grid, thickness, holes=()):
    """A solid from a grid of corners [U, V, 2], without the cells `holes`."""
    quads = np.stack([grid[:-1, :-1], grid[1:, :-1], grid[1:, 1:], grid[:-1, 1:]], 2).round(9)
    cells = [quads[cell] for cell in np.ndindex(quads.shape[:2]) if cell not in holes]
    edges = {(*cell[at - 1], *cell[at]) for cell in cells for at in range(4)}
    sides = [np.column_stack([cell, [z] * 4]) for cell in cells for z in (0, thickness)]
    sides += [
        [[a, b, 0], [c, d, 0], [c, d, thickness], [a, b, thickness]]
        for a, b, c, d in sorted(edges)
        if (c, d, a, b) not in edges
    ]
    return from_triangles(np.array(sides)[:, [[0, 1, 2], [0, 2, 3]]])


def from_triangles(corners):
    points = np.reshape(corners, (-1, 3))
    return trimesh.Trimesh(points, np.arange(len(points)).reshape(-1, 3), process=False)


def plate(holes=(), thickness=3):
    """200 x 100, with cells of 2 x 2 for holes."""
    grid = np.meshgrid([0, 30, 32, 120, 122, 200], [0, 20, 22, 100], indexing="ij")
    return extruded(np.stack(grid, -1).astype(float), thickness, holes)


def flange(sides=48, holes=(), radii=(10, 30, 32, 50)):
    angles = np.linspace(0, 2 * np.pi, sides + 1)[:, None]
    return extruded(np.stack([np.cos(angles) * radii, np.sin(angles) * radii], -1), 8, holes)


def bracket():
    """It has no plane of symmetry."""
    boss = trimesh.creation.box(bounds=[[20, 10, 3], [60, 30, 40]])
    return trimesh.util.concatenate([plate([(3, 1)]), boss])


def turned(mesh, seed, scale=1.0):
    rotation = Rotation.random(random_state=seed).as_matrix()
    return from_triangles((mesh.subdivide().triangles * scale) @ rotation + 50 * np.max(scale))


def sampled(mesh, seed, count=2048):
    points = trimesh.sample.sample_surface(mesh, count, seed=seed)[0]
    return points @ Rotation.random(random_state=seed).as_matrix()


@pytest.fixture(scope="module")
def model():
    return pointel.create("vipformer-tiny", **TOY)


@pytest.fixture
def indexed(model, tmp_path, monkeypatch):
    """Indexes shapes, which are given by file name, with an untrained model."""
    monkeypatch.chdir(tmp_path)

    def index(shapes):
        for name, shape in shapes.items():
            save(tmp_path / name, shape) if name.endswith(".npy") else shape.export(name)
        pointel.index(model, list(shapes), "index")
        return "index"

    return index


def names(groups):
    return sorted(sorted([group.query, *(m.name for m in group.matches)]) for group in groups)


@pytest.mark.parametrize("kernels", ["1", "0"])
def test_pose_meshing_and_format_do_not_matter_but_a_hole_does(indexed, kernels, monkeypatch):
    monkeypatch.setenv("POINTEL_KERNELS", kernels)
    one, two = plate([(1, 1)]), plate([(1, 1), (3, 1)])
    shapes = {"none.stl": plate(), "one.stl": one, "two.stl": two, "thick.stl": plate([], 3.5)}
    shapes |= {"one.ply": turned(one, 1), "two.obj": turned(two, 2)}
    shapes["none.off"] = turned(trimesh.creation.box([100, 3, 200]), 3)
    groups = pointel.duplicates(indexed(shapes))
    assert names(groups) == [
        ["none.off", "none.stl"],
        ["one.ply", "one.stl"],
        ["two.obj", "two.stl"],
    ]
    for group in groups:
        (match,) = group.matches
        assert group.dimensions == pytest.approx((200, 100, 3), abs=0.01)
        assert match.dimensions == pytest.approx((200, 100, 3), abs=0.01)
        assert match.distance < 0.01 and match.scale == 1 and not match.mirrored


def test_files_that_have_no_candidate_are_not_read_again(indexed, monkeypatch):
    index = indexed({"plate.stl": plate(), "flange.stl": flange()})
    monkeypatch.setattr("pointel.searching.library.read_surface", None)
    assert pointel.duplicates(index) == []


def test_parts_without_principal_axes(indexed):
    def die(*spots):
        pips = [trimesh.creation.box(bounds=[spot, np.add(spot, 1)]) for spot in spots]
        return trimesh.util.concatenate([trimesh.creation.box([40] * 3), *pips])

    parts = {
        "ball": trimesh.creation.icosphere(1, 20),
        "cube": die(),
        "die": die([20, 3, 7]),
        "three": flange(holes=[(0, 1), (16, 1), (32, 1)]),
        "four": flange(holes=[(0, 1), (12, 1), (24, 1), (36, 1)]),
        "uneven": flange(holes=[(0, 1), (3, 1), (24, 1), (27, 1), (12, 1), (15, 1), (36, 1)]),
    }
    shapes = {f"{name}.stl": part for name, part in parts.items()}
    shapes |= {f"{name}.ply": turned(part, 5) for name, part in parts.items()}
    expected = sorted([f"{name}.ply", f"{name}.stl"] for name in parts)
    assert names(pointel.duplicates(indexed(shapes))) == expected


def test_coarse_facets_are_allowed_for_and_hide_nothing(indexed):
    shapes = {
        "a.stl": flange(20),
        "b.stl": turned(flange(64), 1),
        "hole.stl": flange(20, [(0, 1)]),
        "wider.stl": flange(20, radii=(10, 30, 32, 50.5)),
        "bore.stl": flange(20, radii=(10.5, 30, 32, 50)),
        "hexagon.stl": flange(6),
    }
    assert names(pointel.duplicates(indexed(shapes))) == [["a.stl", "b.stl"]]


def test_mirrored_and_rescaled_copies_are_told_apart(indexed, cli, tmp_path):
    part, flip = bracket(), np.array([1, -1, 1])
    shapes = {"a.stl": part, "copy.stl": turned(part, 1), "left.stl": turned(part, 2, flip)}
    shapes |= {"inch.stl": turned(part, 3, 1 / 25.4), "both.stl": turned(part, 4, 2 * flip)}
    shapes |= {"plate.stl": plate([(1, 1)]), "plate.ply": turned(plate([(1, 1)]), 5, flip)}
    index = indexed(shapes)
    assert names(pointel.duplicates(index)) == [["a.stl", "copy.stl"], ["plate.ply", "plate.stl"]]
    assert names(pointel.duplicates(index, mirrored=True))[0] == ["a.stl", "copy.stl", "left.stl"]
    assert ["a.stl", "copy.stl", "inch.stl"] in names(pointel.duplicates(index, rescaled=True))
    flags = "--mirrored", "--rescaled"
    first, second = json_lines(cli("duplicates", index, *flags, "--json", "--out", "all.csv")[1])
    assert {m["name"]: (round(m["scale"], 4), m["mirrored"]) for m in first["matches"]} == {
        "copy.stl": (1, False),
        "left.stl": (1, True),
        "inch.stl": (0.0394, False),
        "both.stl": (2, True),
    }
    assert not second["matches"][0]["mirrored"]
    rows = {row["name"]: row for row in csv.DictReader(open("all.csv"))}  # noqa: PTH123, SIM115
    sides = [float(rows["both.stl"][key]) for key in ("length", "height", "query_length")]
    assert sides == pytest.approx([400, 80, 200], abs=0.01)
    table = cli("duplicates", index, *flags, "--out", "all.html")[1]
    for text in table, (tmp_path / "all.html").read_text():
        assert "400 x 200 x 80, distance 0, scale 2, mirrored" in text


def test_gltf_may_be_in_metres_or_in_millimetres(indexed):
    part = bracket()
    shapes = {"a.glb": turned(part, 1, 0.001), "b.glb": turned(part, 2), "c.stl": part}
    (group,) = pointel.duplicates(indexed(shapes))
    assert group.query == "c.stl" and len(group.matches) == 2
    assert all(m.dimensions == pytest.approx((200, 100, 40), abs=0.01) for m in group.matches)
    small = indexed({"d.stl": turned(part, 3, 0.001)})
    assert not any({"c.stl", "d.stl"} <= set(each) for each in names(pointel.duplicates(small)))


def test_a_size_series_does_not_chain_and_copies_cost_one_comparison(indexed, monkeypatch):
    shapes = {f"{n:03}.stl": trimesh.creation.box([100 + n / 10, 60, 40]) for n in range(60)}
    shapes |= {f"copy{n:03}.stl": turned(trimesh.creation.box([9, 6, 4]), n) for n in range(90)}
    index, calls, fit = indexed(shapes), [], copies.fit
    monkeypatch.setattr(copies, "fit", lambda *given: calls.append(1) or fit(*given))
    series, same = pointel.duplicates(index, tolerance=0.12)[:-1], pointel.duplicates(index)[-1]
    assert [len(group.matches) for group in series] == [2] * 20
    assert len(same.matches) == 89 and len(calls) < 2 * 1.2 * len(shapes)
    assert len(pointel.duplicates(index, tolerance="10%")[0].matches) == 59
    with pytest.raises(PointelError, match="give a distance"):
        pointel.duplicates(index, tolerance="fine")


def test_clouds(indexed):
    part, tree = bracket(), cloud("rod", count=300)
    tube, thicker = (trimesh.creation.annulus(r, 50, 60, sections=64) for r in (44, 43))
    shapes = {"part.stl": part, "part.npy": sampled(part, 1)}
    shapes["mirrored.npy"] = sampled(part, 2) * [1, 1, -1]
    shapes |= {"tube.npy": sampled(tube, 3), "tube2.npy": sampled(tube, 4, 3000)}
    shapes["thicker.npy"] = sampled(thicker, 5)
    shapes |= {"tree.npy": tree, "tree2.npy": tree[3:, [1, 2, 0]].round(4) + 1000}
    shapes["other.npy"] = cloud("rod", 1, count=300)
    assert names(pointel.duplicates(indexed(shapes))) == [
        ["part.npy", "part.stl"],
        ["tree.npy", "tree2.npy"],
        ["tube.npy", "tube2.npy"],
    ]


def test_a_large_scan(indexed):
    scan = cloud("rod", count=40_000)
    shapes = {"a.npy": scan, "b.npy": scan[::-1] @ Rotation.random(random_state=0).as_matrix()}
    assert names(pointel.duplicates(indexed(shapes))) == [["a.npy", "b.npy"]]


def test_search_puts_a_true_copy_first_with_any_model(indexed):
    part = bracket()
    shapes = {f"{scale}.stl": from_triangles(part.triangles * scale) for scale in (0.9, 1, 1.1)}
    index = indexed(shapes | {"plate.stl": plate(), "near.stl": turned(part, 1, 2)})
    (result,) = pointel.search(index, turned(part, 1), top=3)
    assert [m.distance is not None for m in result.matches] == [True, False, False]
    assert (result.matches[0].name, result.matches[0].score) == ("1.stl", 1)
    assert pointel.search(index, "1.1.stl", top=1)[0].matches[0].name == "1.1.stl"


def test_files_that_changed_or_cannot_be_read(indexed, model, tmp_path, caplog):
    part = bracket()
    index = indexed({"a.stl": part, "b.stl": turned(part, 1), "c.stl": plate(), "d.stl": flange()})
    turned(part, 2).export("c.stl")
    (tmp_path / "d.stl").unlink()
    logging.getLogger("pointel").addHandler(caplog.handler)
    try:
        assert names(pointel.duplicates(index)) == [["a.stl", "b.stl", "c.stl"]]
        assert "cannot be compared" not in caplog.text
        (tmp_path / "b.stl").unlink()
        assert names(pointel.duplicates(index)) == [["a.stl", "c.stl"]]
        assert "1 shapes may have duplicates" in caplog.text and "b.stl" in caplog.text
    finally:
        logging.getLogger("pointel").removeHandler(caplog.handler)
    pointel.index(model, [cloud(), cloud()[:, [1, 2, 0]]], "arrays")
    with pytest.raises(PointelError, match="indexed from memory"):
        pointel.duplicates("arrays")


def test_an_index_without_descriptors(indexed, model):
    index = indexed({"a.stl": bracket(), "b.stl": turned(bracket(), 1), "c.stl": plate()})
    tensors = {key: value.clone() for key, value in load_file(index).items()}
    with safe_open(index, "pt") as file:
        note = json.loads(file.metadata()["pointel_index"])
    nothing = tensors.pop("descriptors")[:0].numpy()
    crc32 = store._checksum(tensors["vectors"].numpy(), tensors["items"].numpy(), nothing)
    save_file(tensors, "old", {"pointel_index": json.dumps(note | {"crc32": crc32})})
    assert names(pointel.duplicates("old")) == [["a.stl", "b.stl"]]
    assert pointel.index(model, "a.stl", "old")["changed"] == 0
    assert load_file("old")["descriptors"].equal(load_file(index)["descriptors"])
