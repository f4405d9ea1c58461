import json
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from backbones import RESNET, SMALL, VIT
from helpers import TOY, cloud, json_lines

import pointel
from pointel import PointelError


def outputs(file, **inputs):
    session = onnxruntime.InferenceSession(file)
    metadata = session.get_modelmeta().custom_metadata_map
    return session.run(None, inputs)[0], {k: json.loads(v) for k, v in metadata.items()}


def test_a_classifier_and_the_manuals_script(trained, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, out, _ = cli("export", trained, "--out", "model.onnx", "--json")
    assert code == 0 and json_lines(out)[0]["difference"] < 1e-3
    model = pointel.load(trained, precision="float32")
    points = model.prepare(
        [cloud(kind, seed) for kind in ("rod", "disc") for seed in range(80, 84)]
    )
    logits, metadata = outputs("model.onnx", points=points)
    np.testing.assert_allclose(logits, model.network(torch.from_numpy(points)).detach(), atol=1e-4)
    assert metadata["classes"] == model.classes and metadata["preparation"]["points"] == 64
    assert [file.name for file in tmp_path.iterdir()] == ["model.onnx"]
    assert str(Path(pointel.__file__).parent).encode() not in Path("model.onnx").read_bytes()

    np.savetxt("scan.xyz", [*cloud("disc", 90, 64) * 30 + 1e5, [0, 0, 0], [1e5, 1e5, 1.01e5]])
    page = (Path(__file__).parents[2] / "docs/export.md").read_text()
    script, names = re.search(r"(?s)```python\n(.*?)```", page)[1], {}
    assert "pointel" not in script and "torch" not in script
    exec(script, names)
    expected = model.network(torch.from_numpy(model.prepare("scan.xyz")))[0].detach()
    np.testing.assert_allclose(names["logits"], expected, atol=0.01)


CATEGORIES = {"categories": {"left": ["0", "1"], "right": ["1", "2"]}}


@pytest.mark.parametrize(
    ("name", "task", "settings"),
    [
        ("vipformer-tiny", "pretrain", TOY | {"cross_attention": True, "inputs": ["size"]}),
        ("vipformer-tiny", "segment", TOY | CATEGORIES),
        (f"p2p:{RESNET}", "classify", SMALL | {"pooling": "mean", "head": "mlp"}),
        (f"p2p:{RESNET}", "pretrain", SMALL | {"pooling": "max"}),
        (f"p2p:{VIT}", "segment", SMALL | {"head_width": 16}),
        (f"views:{VIT}", "classify", {"image_size": 32, "points": 200}),
    ],
)
def test_every_kind_of_model(name, task, settings, weights, tmp_path):
    settings = settings | ({"weights": weights(name.partition(":")[2])} if ":" in name else {})
    model = pointel.create(name, task, 3 * (task != "pretrain"), precision="float32", **settings)
    pointel.export(model, tmp_path / "model.onnx")
    inputs = {"points": model.prepare([cloud(seed=seed, count=300) for seed in range(5)])}
    if "categories" in settings:
        inputs["category"] = np.array([0, 1, 1, 0, 1])
    found, metadata = outputs(tmp_path / "model.onnx", **inputs)
    expected = model.network(*map(torch.from_numpy, inputs.values())).detach()
    assert np.abs(found - expected.numpy()).mean() < (5e-3 if name.startswith("p2p") else 1e-4)
    assert metadata["task"] == task.replace("pretrain", "embed")


def test_an_export_that_differs_is_not_kept(trained, tmp_path, monkeypatch):
    from pointel.models.vipformer import encoder

    pool = encoder.pool
    monkeypatch.setattr(
        encoder, "pool", lambda x: pool(x) * (1 + torch.compiler.is_exporting() / 20)
    )
    (tmp_path / "model.onnx").write_text("the last export")
    with pytest.raises(PointelError, match="differs from pointel's"):
        pointel.export(trained, tmp_path / "model.onnx", embedding=True)
    assert (tmp_path / "model.onnx").read_text() == "the last export"
    with pytest.raises(PointelError, match=r"end its name in \.onnx"):
        pointel.export(trained, tmp_path / "model.pt")


def test_a_batch_of_any_size_runs_in_slices(tmp_path):
    model = pointel.create("vipformer-small", classes=3, precision="float32", **TOY)
    pointel.export(model, tmp_path / "model.onnx")
    points = model.prepare([cloud(seed=seed) for seed in range(19)])
    expected = model.network(torch.from_numpy(points)).detach().numpy()
    for count in 1, 16, 19:
        found, _ = outputs(tmp_path / "model.onnx", points=points[:count])
        np.testing.assert_allclose(found, expected[:count], atol=1e-4)
