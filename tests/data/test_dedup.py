from pathlib import Path

import numpy as np
import pytest
import trimesh
from helpers import cloud, save
from scipy.spatial.transform import Rotation

import pointel
from pointel import Shape
from pointel.config import Preparation
from pointel.data.dataset import Dataset
from pointel.data.dedup import first_copies
from pointel.data.fingerprint import fingerprint
from pointel.data.manifest import among, changes, make_manifest
from pointel.data.preprocess import find_inliers
from pointel.data.splits import make_splits, row_groups
from pointel.evaluation.held_out import rows_to_score
from pointel.runtime.run_dir import RunFolder

TURN = Rotation.from_rotvec([0.3, -1.1, 0.8]).as_matrix()
COPIES = {
    "Y up": lambda p: p[:, [0, 2, 1]] * [1, 1, -1],
    "rows repeated": lambda p: np.concatenate([p, p[::3], p[:5]]),
    "a row removed": lambda p: p[1:],
    "a few rows removed": lambda p: p[:-4],
    "turned about the up axis": lambda p: p @ Rotation.from_rotvec([0, 0, 1]).as_matrix(),
    "turned": lambda p: p @ TURN,
    "in feet": lambda p: (p * 3.28084).round(2),
    "with outliers": lambda p: np.concatenate([p + 100, np.zeros((900, 3)), [[500, 0, 0]]]),
    "all at once": lambda p: (
        np.concatenate([p[2:], p[2:9], [[99, 0, 0]]]).dot(TURN * 3.28).round(2)
    ),
}


def box_cloud(seed, count=400):
    return np.random.default_rng(seed).random((count, 3)) * [2, 3, 5]


def firsts(shapes, **preparation):
    shapes = [s if isinstance(s, Shape) else Shape(s) for s in shapes]
    chosen = Preparation(**preparation)
    return first_copies(
        np.array([fingerprint(s, find_inliers(s, ""), chosen) for s in shapes])
    ).tolist()


def mesh(made, unit=1):
    return Shape(np.array(made.vertices) * unit, np.array(made.faces))


@pytest.mark.parametrize("count", [400, 5000])
@pytest.mark.parametrize("kind", COPIES)
def test_copies_are_found_among_other_samplings_of_one_shape(kind, count):
    clouds = [box_cloud(seed, count) for seed in range(10)]
    assert firsts(clouds + [COPIES[kind](points) for points in clouds]) == [*range(10)] * 2


def test_many_copies_of_each_kind_make_one_group():
    turns = Rotation.random(12, 0).as_matrix()
    copies = [COPIES[kind](box_cloud(0)) @ turn for kind in COPIES for turn in turns]
    assert set(firsts(copies)) == {0}


def test_sparse_samplings_of_a_sphere_are_not_copies():
    points = np.random.default_rng(0).normal(size=(300, 64, 3))
    assert firsts(points / np.linalg.norm(points, axis=2, keepdims=True)) == [*range(300)]


@pytest.mark.parametrize("unit", [1, 0.001, 1e-9])
def test_the_sizes_of_a_part_are_not_copies(unit):
    sizes = [[20, 3, 3000], [20, 4, 3000], [21, 4, 3000], [500, 400, 1000], [500, 400, 1010]]
    boxes = [mesh(trimesh.creation.box(bounds=[[0, 0, 0], s]), unit) for s in sizes]
    washers = [
        mesh(trimesh.creation.annulus(inner, 8, 1.6, sections=sections), unit)
        for inner, sections in [(4.2, 32), (4.3, 32), (4.4, 33)]
    ]
    sampled_alike = [box_cloud(0, 2048) * size * unit for size in sizes]
    assert firsts(boxes + washers + sampled_alike) == [*range(13)]


def test_copies_of_a_mesh_are_found():
    made = trimesh.creation.icosphere()
    points, faces = made.vertices + cloud(count=len(made.vertices)) / 30, np.array(made.faces)
    copies = [
        Shape(points, faces),
        Shape(points[faces].reshape(-1, 3) @ TURN, np.arange(faces.size).reshape(-1, 3)),
        Shape((points * 3.28084).round(2), faces),
        Shape(points, np.concatenate([faces, faces[:400, ::-1]])),
        Shape(points, faces[1:]),
    ]
    assert firsts([*copies, mesh(made)]) == [0, 0, 0, 0, 0, 5]


def test_a_chosen_colour_tells_shapes_apart():
    points, channels = box_cloud(0), ("red", "green", "blue")
    light, dark = (dict.fromkeys(channels, np.full(400, v, np.uint8)) for v in (200, 100))
    shapes = [
        Shape(points, None, light),
        Shape(points @ TURN, None, light),
        Shape(points, None, dark),
    ]
    assert firsts(shapes) == [0, 0, 0]
    assert firsts(shapes, inputs=["colour"]) == [0, 0, 2]


def test_a_z_up_obj_and_a_y_up_gltf_share_a_group(tmp_path):
    cone = trimesh.creation.cone(1, 3)
    cone.export(tmp_path / "a.obj")
    trimesh.Trimesh(COPIES["Y up"](cone.vertices), cone.faces).export(tmp_path / "b.glb")
    trimesh.creation.cone(1, 3.1).export(tmp_path / "c.obj")
    assert row_groups(Dataset.open(tmp_path, Preparation())).tolist() == [0, 0, 2]


def test_a_runs_shapes_are_recognised_in_other_data(tmp_path):
    for seed, change in enumerate(COPIES.values()):
        save(tmp_path / f"old/{seed}.npy", box_cloud(seed))
        save(tmp_path / f"new/copy {seed}.npy", change(box_cloud(seed)))
        save(tmp_path / f"new/other {seed}.npy", box_cloud(seed + 100))
    old, new = (Dataset.open(tmp_path / name, Preparation()) for name in ("old", "new"))
    recorded = make_manifest(old, make_splits(old))["train"].values()
    assert among(new, recorded).tolist() == [True] * len(COPIES) + [False] * len(COPIES)


def test_the_shapes_of_a_run_in_format_1_are_recognised(tmp_path):
    run = RunFolder(Path(__file__).parents[1] / "runs/v1")
    recorded = run.read_splits()
    points = cloud("ball", 1)
    save(tmp_path / "a.npy", points.astype(np.float32) * 25.4)
    save(tmp_path / "b.npy", points @ TURN)
    save(tmp_path / "c.npy", np.concatenate([cloud("ball", 2), [[900, 0, 0]]]))
    save(tmp_path / "d.npy", cloud("ball", 99))
    dataset = Dataset.open(tmp_path, run.read_config()[0].preparation)
    assert among(dataset, recorded["train"].values()).tolist() == [True, True, True, False]
    assert (
        "begun by pointel 0.2"
        in changes(recorded, make_manifest(dataset, make_splits(dataset)))[-1]
    )


def test_eval_leaves_out_the_copies_and_groups_of_training_shapes(tmp_path):
    model = pointel.load(Path(__file__).parents[1] / "runs/v1")
    for name, seed in ("seen", 1), ("beside", 97), ("new", 98):
        save(tmp_path / f"{name}.npy", cloud("ball", seed))
    table = tmp_path / "table.csv"
    table.write_text("file,label,group\nseen.npy,ball,a\nbeside.npy,ball,a\nnew.npy,ball,b\n")
    dataset = Dataset.open(table, model.config.preparation)
    assert [dataset.entries[row].name for row in rows_to_score(dataset, model)] == ["new.npy"]


def test_exports_of_one_part_are_copies_however_they_are_meshed(tmp_path):
    def rod(name, sections, height=5):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        trimesh.creation.cylinder(1, height, sections).export(tmp_path / name)

    for name, sections in ("a/Rod.stl", 12), ("a/rod.obj", 60), ("a/other.stl", 7):
        rod(name, sections)
    rod("a/rod.ply", 12, height=1)
    dataset = Dataset.open(tmp_path, Preparation())
    names = [{dataset.entries[row].name for row in rows} for rows in dataset.duplicates]
    assert names == [{"a/Rod.stl", "a/rod.obj"}]


def test_each_real_step_file_is_a_copy_of_its_stl(real_data):
    dataset = Dataset.open(real_data / "cad_files", Preparation())
    names = [{Path(dataset.entries[row].name).stem for row in rows} for rows in dataset.duplicates]
    assert sorted(map(len, names)) == [1] * 19
