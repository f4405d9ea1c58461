"""The default segmenter: few shapes in any pose, sparse marks, sharp borders, and faces."""

import numpy as np
import onnxruntime
import pytest
import torch
import trimesh
from scipy.sparse.csgraph import floyd_warshall
from scipy.spatial.transform import Rotation

import pointel
from pointel import io
from pointel.config import Labelling, Preparation, TrainSettings
from pointel.data.memory import data_path
from pointel.data.parts import open_labelled
from pointel.data.preprocess import sample
from pointel.ops.shortest_paths import plain_shortest_paths, shortest_paths
from pointel.runtime.distributed import World
from pointel.tasks.part_transfer import LabelTransfer
from pointel.training.auto import choose

BODY, TOP = 3, 8
QUICK = {"task": "segment", "points": 512}


def plinth(seed, tumbled=True):
    """A tapering block as a mesh, and the part of each face: its small top, or the rest."""
    random, mesh = np.random.default_rng(seed), trimesh.creation.box()
    parts = np.where(mesh.face_normals[:, 2] > 0.5, TOP, BODY)
    points = mesh.vertices * random.uniform(0.8, 1.2, 3)
    points[:, :2] *= 1 - 0.5 * mesh.vertices[:, 2:]
    turn = Rotation.random(random_state=seed).as_matrix() if tumbled else np.eye(3)
    return trimesh.Trimesh(points @ turn, mesh.faces, process=False), parts


def scanned(seed, count, tumbled=True):
    mesh, parts = plinth(seed, tumbled)
    points, faces = trimesh.sample.sample_surface(mesh, count, seed=seed)
    return np.asarray(points), parts[faces]


@pytest.fixture(scope="module", autouse=True)
def short_fits():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pointel.tasks.part_head._STEPS_FOR_TEN", 60)
        yield


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Trained on four meshes with labelled faces."""
    root = tmp_path_factory.mktemp("plinths")
    (root / "data").mkdir()
    for seed in range(4):
        mesh, parts = plinth(seed)
        mesh.face_attributes["label"] = parts.astype(np.int32)
        mesh.export(root / f"data/{seed}.ply")
    pointel.train(root / "data", root / "run", **QUICK)
    return root / "run"


def test_every_shape_trains_it_and_the_estimate_is_cross_validated(run):
    model = pointel.load(run)
    assert model.config.model == "builtin" and model.metrics["head"] == {"uses_up": False}
    assert len(model.splits["train"]) == model.metrics["test"]["count"] == 4
    assert model.metrics["test"]["estimate"] == "cross-validation"
    assert model.metrics["test"]["instance_miou"] > 0.9
    assert pointel.evaluate(run, run.parent / "data")["estimate"] == "cross-validation"


def test_a_dense_scan_in_a_new_pose(run):
    points, parts = scanned(50, 30_000)
    (prediction,) = pointel.predict(run, points * 1000 + 5e5)
    assert (prediction.labels == parts).mean() > 0.985 and prediction.face_labels is None


def test_faces_are_labelled_as_the_users_were(run, tmp_path):
    mesh, parts = plinth(51)
    mesh.subdivide().subdivide().export(tmp_path / "part.stl")
    (prediction,) = pointel.predict(run, tmp_path / "part.stl", out=tmp_path / "out.ply")
    written = pointel.read(tmp_path / "out.ply")
    assert (prediction.face_labels == written.face_fields["label"]).all()
    normals = trimesh.Trimesh(written.points, written.faces, process=False).face_normals
    is_top = normals @ mesh.face_normals[parts == TOP][0] > 0.99
    assert (prediction.face_labels == np.where(is_top, TOP, BODY)).all()


def test_it_finds_that_up_matters(tmp_path):
    """The top and the bottom of a ball differ in nothing else."""
    balls = np.random.default_rng(0).normal(size=(5, 512, 3))
    balls /= np.linalg.norm(balls, axis=2, keepdims=True)
    labels = (balls[..., 2] > 0.3).astype(int)
    model = pointel.train((balls[:4], labels[:4]), tmp_path, folds=2, **QUICK)
    assert model.metrics["head"] == {"uses_up": True}
    assert (model.predict(balls[4])[0].labels == labels[4]).mean() > 0.9


def test_with_time_and_many_shapes_a_network_is_fine_tuned_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr("pointel.training.auto._PARTS_TO_TUNE", 6)
    shapes, labels = zip(*(scanned(seed, 256) for seed in range(8)))
    data = list(shapes[:7]), list(labels[:7])
    asked = TrainSettings(task="segment", minutes=5)
    with data_path(data) as path:
        assert choose(asked, path, World("cpu")).settings == {"init": "builtin"}
        assert (
            choose(TrainSettings(task="segment"), path, World("cpu")).settings["model"] == "builtin"
        )
    with data_path((list(shapes), [*labels[:3], *[None] * 5])) as path:
        assert choose(asked, path, World("cpu")).settings == {"model": "builtin"}
    # One epoch teaches the network nothing, which the validation shapes show.
    settings = {"points": 256, "epochs": 1, "val_fraction": 0.3, "test_fraction": 0}
    pointel.train(data, tmp_path, init="builtin", **settings)
    model = pointel.load(tmp_path)
    assert model.network.share >= 0.5
    assert (model.predict(shapes[7])[0].labels == labels[7]).mean() > 0.95


def test_marks_in_a_dense_scan_survive_sampling(tmp_path):
    points, parts = scanned(0, 50_000, tumbled=False)
    marks = np.full(len(parts), -1)
    for part in BODY, TOP:
        marks[np.flatnonzero(parts == part)[:10]] = part
    np.savez(tmp_path / "scan.npz", points=points, label=marks)
    dataset, _ = open_labelled(tmp_path, Preparation(points=2048), Labelling(), False)
    (prepared,), (ids,) = dataset.cache.take_labelled(np.array([0]))
    assert 9 <= (ids == BODY).sum() <= 10 and 9 <= (ids == TOP).sum() <= 10
    assert prepared[ids == TOP, 2].min() > 0.9 * prepared[:, 2].max()


def test_a_border_follows_the_crease_between_the_anchors():
    points, parts = scanned(0, 40_000)
    shape, labels = io.Shape(points), io.PartLabels(parts, False, "")
    _, anchors, ids = sample(shape, Preparation(points=512), "scan", labels)
    top = np.stack([ids == TOP, np.ones(512), ids != TOP, np.zeros(512)], 1).astype(np.float32)
    plain, refined = (
        (LabelTransfer(shape, anchors, top, refined).to_points()[0] != (parts == TOP)).sum()
        for refined in (False, True)
    )
    assert refined < 0.6 * plain


@pytest.mark.parametrize("points", [np.eye(3), np.outer(np.arange(90), [1, 2, 3]), plinth(0)[0]])
def test_degenerate_shapes_get_labels(run, points):
    (prediction,) = pointel.predict(run, points)
    assert set(prediction.labels) <= {BODY, TOP} and np.isfinite(prediction.confidence).all()


def test_it_exports(run, tmp_path):
    model = pointel.load(run)
    pointel.export(model, tmp_path / "parts.onnx")
    points = model.prepare(scanned(52, 3000)[0])
    (logits,) = onnxruntime.InferenceSession(tmp_path / "parts.onnx").run(None, {"points": points})
    expected = model.network(torch.from_numpy(points)).argmax(2).numpy()
    assert (logits.argmax(2) == expected).mean() > 0.99


def test_shortest_paths():
    lengths = torch.rand(32, 32, generator=torch.Generator().manual_seed(0)).fill_diagonal_(0)
    for find in shortest_paths, plain_shortest_paths:
        assert find(lengths).numpy() == pytest.approx(floyd_warshall(lengths.numpy()), abs=1e-6)
