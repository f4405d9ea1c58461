"""`views` as users meet it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from backbones import VIT
from helpers import cloud, json_lines, same_weights, write_classes
from safetensors.torch import load_file

import pointel
from benchmarks import plain


def test_views_needs_no_training(shapes, weights, cli, tmp_path):
    name, given = f"views:{VIT}", ["--weights", weights(VIT), "--json"]
    assert cli("embed", name, shapes / "rod", "--out", tmp_path / "e.npz", *given)[0] == 0
    assert np.load(tmp_path / "e.npz")["embeddings"].shape == (12, 512)
    for protocol in ["linear"], ["few-shot", "--ways", 3, "--shots", 3]:
        code, out, _ = cli("eval", name, shapes, *given, "--protocol", *protocol)
        assert code == 0 and json_lines(out)[0]["accuracy"] > 0.8
    code, _, error = cli("predict", name, shapes / "rod", *given)
    assert code == 1 and f"--model {name}" in error


def test_views_sees_any_heading_alike(weights):
    model = pointel.create(f"views:{VIT}", weights=weights(VIT), precision="float32")
    box = torch.rand(1, 1024, 3, generator=torch.Generator().manual_seed(0))
    box = (box - 0.5) * torch.tensor([1.2, 0.5, 0.7]) * (1 + box[..., :1] / 3)
    turned = box @ plain.view_rotation(np.radians(124), 0)
    a, b, other = model.network(torch.cat([box, turned, box.flip(-1)]))
    assert (a - b).norm() < 0.05 * (a - other).norm()


def test_views_fits_a_head_from_cached_features(weights, tmp_path, monkeypatch):
    from pointel.models.views.encoder import Views

    data = write_classes(tmp_path / "data", each=8, first=20)
    settings = {"model": f"views:{VIT}", "weights": weights(VIT), "image_size": 48}
    model = pointel.train(data, tmp_path / "run", **settings)
    assert model.metrics["test"]["accuracy"] >= 5 / 6
    assert not any("encoder" in name for name in load_file(tmp_path / "run/model.safetensors"))
    assert pointel.load(tmp_path / "run").predict(cloud("rod", 99))[0].label == "rod"
    monkeypatch.setattr(Views, "features", None)
    assert same_weights(model, pointel.train(data, tmp_path / "again", minutes=1, **settings))
    with pytest.raises(TypeError):  # other weights share no features
        pointel.train(data, tmp_path / "other", **settings | {"weights": weights(VIT, 1)})


def test_real_weights_tell_real_shapes_apart(real_data):
    """The one test that downloads: DINOv2-S, from the hub."""
    meshes = real_data / "modelnet10_meshes"
    files = [file for kind in ("chair", "table") for file in sorted(meshes.glob(f"{kind}/*/*"))[:3]]
    shapes, turn = list(map(pointel.read, files)), plain.view_rotation(1, 0).numpy()
    copies = [replace(shape, points=7 * shape.points @ turn) for shape in shapes]
    originals, turned = torch.from_numpy(pointel.embed("views", shapes + copies)).chunk(2)
    assert torch.cdist(turned, originals).argmin(1).tolist() == list(range(6))
