from pathlib import Path

import laspy
import numpy as np
import pytest
import trimesh
from helpers import save, write_classes

import pointel
from pointel import PointelError, Shape
from pointel.config import Labelling, Preparation
from pointel.data.entry import Entry
from pointel.data.loading import read_entry
from pointel.data.preprocess import find_inliers, prepare, sample
from pointel.io import UNLABELLED, PartLabels

UTM = np.array([431207.21, 5402318.46, 212.0])


def sphere(count, seed=0):
    points = np.random.default_rng(seed).normal(size=(count, 3))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def egg(count=1000):
    return sphere(count) * [1, 0.7, 0.5]


def prepared(points, faces=None, **preparation):
    return prepare(Shape(points, faces), Preparation(points=256, **preparation), "scan")


def shuffled(*parts):
    return np.random.default_rng(0).permutation(np.concatenate(parts))


OUTLIERS = {
    "two radii": [[0, 0, 2]],
    "ten radii": [[6, -8, 0]],
    "millions away": [[-4e5, -5e6, 0]],
    "a no-data value": [[-1.7e308] * 3],
    "no-data in most rows": [[3e38] * 3] * 30_000,
    "at every distance": sphere(8, 1) * np.geomspace(2, 1e4, 8)[:, None],
    "a far clump": sphere(12, 1) * 0.05 + [0, 10, 0],
    "filler beside the object": [[0, 0, 0.5 + 0.8]] * 30_000,
    "the filler of two scans": [[4, 0, 0]] * 3000 + [[0, -9, 1]] * 2000,
}


@pytest.mark.parametrize("count", [50, 1000, 20_000])
@pytest.mark.parametrize("kind", OUTLIERS)
def test_outliers_change_nothing(kind, count):
    if count == 50 and kind == "filler beside the object":
        outliers = [[0, 0, 2.0]] * 300  # so few points lie as far apart as that
    else:
        outliers = OUTLIERS[kind]
    points = shuffled(egg(count), outliers)
    assert np.array_equal(prepared(points), prepared(egg(count)))
    assert find_inliers(Shape(points), "scan").outliers == len(outliers)


@pytest.mark.parametrize("rows", [1, 5000])
@pytest.mark.parametrize("centre", [UTM, [1.3, 0, 0], [0, 0, 0]])
def test_filler_at_the_origin_changes_nothing(centre, rows):
    points = egg() + centre
    assert np.array_equal(prepared(shuffled(points, np.zeros((rows, 3)))), prepared(points))


def test_the_same_points_are_left_out_in_any_position_and_units():
    points = shuffled(egg(), *(OUTLIERS[k] for k in ("at every distance", "a far clump")))
    moved = find_inliers(Shape(points * 25.4 + UTM), "scan").indices
    assert np.array_equal(moved, find_inliers(Shape(points), "scan").indices)
    assert len(moved) == 1000


@pytest.mark.parametrize("preparation", [{"normalise": False}, {"inputs": ["size"]}])
def test_outliers_do_not_count_towards_size_or_position(preparation):
    points = shuffled(egg(), OUTLIERS["millions away"])
    assert np.array_equal(prepared(points, **preparation), prepared(egg(), **preparation))


PARTS = {
    "a wire": np.linspace([1, 0, 0], [20, 0, 3], 100),
    "a sparse pole": np.linspace([0, 0, 0.5], [0, 0, 5], 10),
    "a second piece": sphere(1000, 1) + np.array([30, 0, 0]),
    "a smaller piece": sphere(100, 1) * 0.3 + [4, 0, 0],
    "a real point as padding": egg()[[0] * 2000],
}


@pytest.mark.parametrize("kind", PARTS)
def test_thin_and_separate_parts_stay(kind):
    points = shuffled(egg(), PARTS[kind])
    assert find_inliers(Shape(points), "scan").outliers == 0
    assert np.array_equal(prepared(shuffled(points, [[0, 900, 0]])), prepared(points))


def test_sparse_clouds_and_a_corner_at_the_origin_stay():
    clouds = [np.random.default_rng(seed).random((50, 3)) * [1, 1, seed + 1] for seed in range(99)]
    clouds.append(np.indices((5, 5, 5)).reshape(3, -1).T * 1.0)
    assert not any(find_inliers(Shape(points), "scan").outliers for points in clouds)


@pytest.mark.parametrize("distance", [3, 1e7])
@pytest.mark.parametrize("speck", [trimesh.creation.box(), trimesh.creation.icosphere()])
def test_a_speck_changes_nothing_in_a_mesh(speck, distance):
    box = trimesh.creation.box([1, 2, 1.5])
    both = trimesh.util.concatenate(
        speck.copy().apply_scale(0.02).apply_translation([distance, 0, 0]), box
    )
    assert np.array_equal(prepared(both.vertices, both.faces), prepared(box.vertices, box.faces))
    on_faces = PartLabels(np.arange(len(both.faces)), True, "")
    ids = sample(Shape(both.vertices, both.faces), Preparation(), "scan", on_faces).ids
    assert set(ids) == set(range(len(speck.faces), len(both.faces)))


def test_an_antenna_with_next_to_no_area_stays_in_a_mesh():
    antenna = trimesh.creation.box(bounds=[[0, 0, 0.4], [1e-5, 1e-5, 20]])
    both = trimesh.util.concatenate(trimesh.creation.box(), antenna)
    assert (
        find_inliers(
            Shape(both.triangles.reshape(-1, 3), np.arange(72).reshape(-1, 3)), ""
        ).outliers
        == 0
    )


def write_las(path, points, withheld):
    las = laspy.create(point_format=6)
    las.header.scales = [1e-3] * 3
    las.x, las.y, las.z = points.T
    las.withheld = withheld
    las.write(path)
    return pointel.read(path)


def test_withheld_points_are_left_out(tmp_path):
    points = np.concatenate([egg(), sphere(400, 1) * 1.2])
    marked = write_las(tmp_path / "a.las", points, np.arange(1400) >= 1000)
    clean = write_las(tmp_path / "b.las", egg(), np.zeros(1000, bool))
    assert np.array_equal(prepare(marked, Preparation(), ""), prepare(clean, Preparation(), ""))
    assert pointel.inspect(tmp_path / "a.las")["left_out"] == {"withheld": 400}
    with pytest.raises(PointelError, match="marked as withheld"):
        prepare(write_las(tmp_path / "c.las", egg(), np.ones(1000, bool)), Preparation(), "")


def test_inspect_says_what_is_left_out(tmp_path, cli):
    data = write_classes(tmp_path / "data", 2)
    file = save(data / "ball/scan.npy", shuffled(egg(), OUTLIERS["at every distance"]))
    assert pointel.inspect(file)["left_out"] == {"outliers": 8}
    assert pointel.inspect(data)["left_out_by_file"] == {"ball/scan.npy": {"outliers": 8}}
    assert "left out of: ball/scan.npy (8)" in cli("inspect", data)[1]


def test_a_segmenter_labels_every_row():
    model = pointel.load(Path(__file__).parents[1] / "runs/v2-parts")
    points = np.concatenate([egg(), OUTLIERS["millions away"]])
    clean, found = model.predict([egg(), points], category="b")
    assert len(found.labels) == 1001 and np.array_equal(found.labels[:-1], clean.labels)


def test_withheld_points_have_no_part_label():
    shape = Shape(egg(4), fields={"label": np.array([1, 2, 1, 0]), "withheld": np.arange(4) == 3})
    _, labels = read_entry(Entry("scan", "scan.las"), Labelling(field="label"), shape)
    assert labels.ids.tolist() == [1, 2, 1, UNLABELLED]
