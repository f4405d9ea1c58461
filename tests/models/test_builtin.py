"""The features of `builtin`, and the commands that take it by name."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import BOXES, box, json_lines, save, write_boxes
from safetensors.torch import load_file, save_file
from scipy.spatial.transform import Rotation

import pointel
from pointel import PointelError
from pointel.models.builtin import config, encoder
from pointel.models.builtin.frames import box_frame
from pointel.models.builtin.surface import RADII, local_shape, surface_of
from pointel.models.vipformer.config import ViPFormerConfig
from pointel.models.vipformer.encoder import PointBranch


def lumpy(seed, count=300):
    points = box("a", seed, count)
    return points + 0.2 * np.sin(2 * points @ np.random.default_rng(seed).normal(size=(3, 3)) + 1)


def cosines(a, b):
    return (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def test_which_rotations_change_the_embedding():
    clouds = [lumpy(seed, count) for seed, count in enumerate((60, 300, 700, 1024))]
    tumbled = [
        3 * c[::-1] @ Rotation.random(None, np.random.default_rng(i)).as_matrix() + 5
        for i, c in enumerate(clouds)
    ]
    turned = [c @ Rotation.from_euler("z", 1.0).as_matrix() for c in clouds]
    invariant = pointel.load("builtin", rotate="any", precision="float32")
    assert cosines(invariant.embed(clouds), invariant.embed(tumbled)).min() > 0.999
    upright = pointel.load("builtin", precision="float32")
    assert cosines(upright.embed(clouds), upright.embed(turned)).min() > 0.999
    assert cosines(upright.embed(clouds), upright.embed(tumbled)).mean() < 0.95


def test_the_surface_ignores_row_order_and_repeats():
    points = torch.tensor(lumpy(0, 200), dtype=torch.float32)
    rows = torch.cat([torch.randperm(200), torch.zeros(312, dtype=torch.long)])
    even, uneven = (surface_of(points[r][None]) for r in (torch.arange(512) % 200, rows))
    for a, b in zip(even, uneven):
        torch.testing.assert_close(a, b, atol=1e-5, rtol=0)
    assert even.weights.sum() == pytest.approx(1) and (even.centre_weights > 0).sum() == 200


def test_the_box_frame_squares_up_a_square_bar():
    cube = np.random.default_rng(0).uniform(-1, 1, (1024, 3))
    bar = (
        cube
        / np.abs(cube).max(1, keepdims=True)
        * [1, 3, 1]
        @ Rotation.random(None, np.random.default_rng(1)).as_matrix()
    )
    surface = surface_of(torch.tensor(bar, dtype=torch.float32)[None])
    frame = box_frame(surface.points, surface.weights, surface.centres)[0]
    torch.testing.assert_close(frame @ frame.T, torch.eye(3), atol=1e-5, rtol=0)
    np.testing.assert_allclose(np.ptp(bar @ frame.numpy(), axis=0), [6, 2, 2], atol=0.2)


@pytest.mark.parametrize("kernels", ["0", "1"])
def test_local_shape_is_the_pca_of_a_ball(kernels, monkeypatch):
    monkeypatch.setenv("POINTEL_KERNELS", kernels)
    surface = surface_of(torch.tensor(lumpy(1, 512), dtype=torch.float32)[None])
    values, points = local_shape(surface).values[0], surface.points[0].double().numpy()
    for scale, centre in (0, 3), (1, 100), (2, 255):
        radius = RADII[scale] * float(surface.spacing)
        offsets = (points - surface.centres[0, centre].numpy()) / radius
        weights = (1 - np.square(offsets).sum(1)).clip(0) ** 2
        spreads = np.linalg.eigvalsh(np.cov(offsets.T, aweights=weights, ddof=0)) + 1e-3
        expected = (np.sqrt(spreads) - [0, 0, 0.25]) / [0.3, 0.4, 0.23]
        np.testing.assert_allclose(values[scale, :3, centre], expected, atol=5e-3)


def test_an_index_ignores_pose_and_size_unless_told(cli, tmp_path):
    shape, lying = lumpy(0), lumpy(0)[:, [2, 0, 1]]
    for name, points in ("same", shape), ("lying", lying), ("large", 3 * shape):
        save(tmp_path / f"data/{name}.npy", points)

    def alike(name, *flags):
        assert cli("index", "builtin", tmp_path / "data", "--out", tmp_path / name, *flags)[0] == 0
        (found,) = pointel.search(tmp_path / name, shape)
        return {match.name[-8:-4] for match in found.matches if match.score > 0.99}

    assert alike("plain") == {"same", "ying", "arge"}
    assert alike("up", "--rotate", "yaw") == {"same", "arge"}
    assert alike("size", "--inputs", "size") == alike("size") == {"same", "ying"}
    with pytest.raises(PointelError, match="another model"):
        pointel.index("builtin", tmp_path / "data", tmp_path / "plain", rotate="yaw")


def test_the_commands_that_take_it_by_name(shapes, cli, tmp_path, offline):
    assert cli("embed", "builtin", shapes / "rod", "--out", tmp_path / "e.npz")[0] == 0
    files = sorted((shapes / "rod").iterdir())
    embeddings = pointel.Embedder().fit_transform(files)
    assert cosines(np.load(tmp_path / "e.npz")["embeddings"], embeddings).min() > 0.9999
    code, out, _ = cli("eval", "builtin", shapes, "--protocol", "retrieval", "--json")
    assert code == 0 and json_lines(out)[0]["accuracy"] == 1
    with pytest.raises(PointelError, match="coordinates and size alone"):
        pointel.create("builtin", inputs=["colour"])


def test_runs_and_indexes_outlive_the_packaged_weights(tmp_path, monkeypatch):
    data, queries = write_boxes(tmp_path / "data", 2), [box(kind, 9) for kind in BOXES]
    pointel.train(data, tmp_path / "run", points=128)
    pointel.index("builtin", data / "a", tmp_path / "index")

    def answers():
        found = pointel.search(tmp_path / "index", queries, top=1)
        return [p.probabilities for p in pointel.predict(tmp_path / "run", queries)], found

    before = answers()
    later = shutil.copytree(config.WEIGHTS, tmp_path / "later")
    sizes = ViPFormerConfig(dim=16, depth=1, groups=8, patch_width=4)
    (later / "config.json").write_text(json.dumps({"architecture": sizes.model_dump()}))
    weights = {f"encoder.{k}": v for k, v in PointBranch(sizes).state_dict().items()}
    save_file(weights, later / "model.safetensors")
    statistics = {name: torch.ones(2, 32) for name in ("network", "upright network")}
    save_file(load_file(later / encoder.STATISTICS) | statistics, later / encoder.STATISTICS)
    for module in config, encoder:
        monkeypatch.setattr(module, "WEIGHTS", later)
    assert pointel.load("builtin").network.encoder.network.num_features == 32
    assert answers() == before
    assert pointel.index("builtin", data / "b", tmp_path / "index")["added"] == 2


def test_a_run_exports(tmp_path):
    data = write_boxes(tmp_path / "data", 2)
    model = pointel.train(data, tmp_path / "run", points=256, inputs=["size"], precision="float32")
    pointel.export(model, tmp_path / "model.onnx")
    flat = np.random.default_rng(0).normal(size=(90, 3)) * [1, 0.5, 0]
    points = model.prepare([lumpy(0, 70), lumpy(1), flat])
    (logits,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(
        ["logits"], {"points": points}
    )
    np.testing.assert_allclose(logits, model.network(torch.from_numpy(points)), atol=0.02)
