"""Checkpoints built to the layout that P2P's authors released."""

import numpy as np
import pytest
import timm
import torch
from backbones import CONVNEXT, RESNET, SWIN, VIT, made_up
from helpers import cloud, flags
from torch import nn

import pointel
from benchmarks import plain
from pointel import PointelError

P2P = f"p2p:{RESNET}"


def as_released(name, classes, head):
    """A checkpoint in the authors' layout, and the baseline that computes what it does."""
    torch.manual_seed(0)
    prompt, model = plain.Prompt(), timm.create_model(name, num_classes=0)
    model.load_state_dict(made_up(name), strict=False)
    layers = nn.Linear(model.num_features, classes)
    if head == "mlp":
        steps = [(model.num_features, 512), (512, 256)]
        steps = [[nn.Linear(*s), nn.BatchNorm1d(s[1]), nn.ReLU(), nn.Dropout()] for s in steps]
        layers = nn.Sequential(*steps[0], *steps[1], nn.Linear(256, classes))
    theirs = {
        "lift": "input_trans",
        "edge": "graph_layer",
        "mix": "proj_layer",
        "smooth.0": "img_block.0.conv1",
        "smooth.1": "img_block.0.bn1",
        "smooth.3": "img_block.0.conv2",
        "smooth.4": "img_block.0.bn2",
        "colour.0": "img_block.1",
        "colour.1": "img_layer",
    }
    stored = {
        f"enc.{new}{key.removeprefix(old)}": value
        for key, value in prompt.state_dict().items()
        for old, new in theirs.items()
        if key.startswith(f"{old}.")
    }
    for key, value in model.state_dict().items():
        if name == SWIN and ".downsample." in key:  # timm 0.5.4 had it at the stage before's end
            key = f"layers.{int(key[7]) - 1}{key[8:]}"
        stored[f"base_model.{key}"] = value
    place = {RESNET: "fc", CONVNEXT: "head.fc"}.get(name, "head") + ".mlp_head" * (head == "mlp")
    stored |= {f"base_model.{place}.{k}": v for k, v in layers.state_dict().items()}
    return stored, prompt.eval(), nn.Sequential(model, layers).eval()


@pytest.mark.parametrize(
    ("name", "size", "head", "prefix"),
    [
        (RESNET, 64, "linear", "module."),
        (VIT, 160, "mlp", ""),
        (CONVNEXT, 64, "mlp", ""),
        (SWIN, 224, "linear", ""),
    ],
)
def test_an_imported_checkpoint_votes_as_the_baseline(
    name, size, head, prefix, tmp_path, cli, offline
):
    stored, prompt, rest = as_released(name, 40, head)
    state = {prefix + key: value for key, value in stored.items()}
    torch.save(
        {
            "epoch": 300,
            "best_acc_cls": np.float64(91.6),
            "state_dict": state,
            "optimizer": {"state": {}},
        },
        tmp_path / "p2p.pth",
    )
    sizes = flags(model=f"p2p:{name}", image_size=size, points=200)
    assert cli("import-p2p", tmp_path / "p2p.pth", "--out", tmp_path / "run", *sizes)[0] == 0
    model = pointel.load(tmp_path / "run", views=(2, 1), up="y", precision="float32")
    assert model.classes[::39] == ["airplane", "xbox"]

    y_up = cloud(count=200) * (1, 0.5, 0.2)
    centred = y_up - y_up.mean(0)
    theirs = centred[:, [2, 0, 1]] * (-1, -1, 1) / np.linalg.norm(centred, axis=1).max()
    points = torch.from_numpy(model.prepare(y_up))
    np.testing.assert_allclose(np.sort(points[0], 0), np.sort(theirs, 0), atol=1e-4)
    prompt.size = size
    with torch.no_grad():
        expected = plain.vote(prompt, rest, points, 2, 1)
        torch.testing.assert_close(model.network(points), expected, atol=1e-3, rtol=0)


def test_an_imported_scanobjectnn_checkpoint_takes_points_as_they_are(tmp_path):
    torch.save({"state_dict": as_released(RESNET, 15, "linear")[0]}, tmp_path / "p2p.pth")
    model = pointel.import_p2p(tmp_path / "p2p.pth", tmp_path / "run", P2P, up="y")
    assert model.config.architecture.object_size == 192 and model.classes[0] == "bag"
    y_up = cloud(count=2048) * 3 + 1
    theirs = y_up[:, [2, 0, 1]] * (-1, -1, 1)
    np.testing.assert_allclose(np.sort(model.prepare(y_up)[0], 0), np.sort(theirs, 0), atol=1e-5)
    with pytest.raises(PointelError, match="takes them as they are"):
        model.prepare(y_up + 5e6)


def test_fine_tuning_an_imported_checkpoint_keeps_its_images(shapes, tmp_path):
    """The authors use ImageNet's mean and deviation, where this image model declares 0.5."""
    torch.save({"state_dict": as_released(RESNET, 40, "linear")[0]}, tmp_path / "p2p.pth")
    sizes = {"points": 64, "image_size": 32, "views": (2, 1)}
    start = pointel.import_p2p(tmp_path / "p2p.pth", tmp_path / "run", P2P, **sizes)
    tuned = pointel.train(shapes, tmp_path / "next", init=tmp_path / "run", freeze=True, epochs=1)
    assert tuned.config.architecture.image_std == plain.IMAGENET_STD
    np.testing.assert_allclose(tuned.embed(cloud()), start.embed(cloud()), atol=1e-5)


class Marker:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_bad_checkpoints(tmp_path):
    file, out, stored = tmp_path / "p2p.pth", tmp_path / "run", as_released(RESNET, 7, "linear")[0]
    for content, model, message in [
        ({"state_dict": stored, "extra": Marker(tmp_path / "ran")}, P2P, "more than tensors"),
        ({"state_dict": made_up(RESNET)}, P2P, "not a P2P classifier"),
        ({"state_dict": as_released(RESNET, 8, "linear")[0]}, P2P, "has 8 classes"),
        ({"state_dict": stored}, f"p2p:{CONVNEXT}", "does not fit"),
    ]:
        torch.save(content, file)
        with pytest.raises(PointelError, match=message):
            pointel.import_p2p(file, out, model, classes=list("abcdefg"))
    assert not out.exists() and not (tmp_path / "ran").exists()
