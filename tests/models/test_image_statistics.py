"""P2P standardises images as its image model declares, unless its weights learned otherwise."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from backbones import RESNET, SMALL, VIT
from helpers import cloud, same_weights
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

import pointel
from pointel import PointelError
from pointel.models.p2p.config import P2PConfig
from pointel.training.trainer import Trainer

RUNS = Path(__file__).parents[1] / "runs"
P2P = f"p2p:{RESNET}"
IMAGENET, DECLARED = (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD), ((0.5,) * 3, (0.5,) * 3)


def assert_standardises(model, mean, std):
    """By what the image model's first layer receives."""
    network, seen = model.network, []
    first = next(m for m in network.encoder.backbone.modules() if isinstance(m, torch.nn.Conv2d))
    with first.register_forward_pre_hook(lambda _, given: seen.append(given[0])):
        if parts := model.config.parts:
            model.predict(cloud(), category=next(iter(parts.categories), None))
        else:
            model.embed(cloud())
    restored = torch.cat(seen).float().movedim(1, 3).numpy() * std + mean
    np.testing.assert_allclose(restored, model.images(cloud())[0] / 255, atol=0.01)


def forget_statistics(run):
    stored = json.loads((run / "config.json").read_text())
    del stored["architecture"]["image_mean"], stored["architecture"]["image_std"]
    (run / "config.json").write_text(json.dumps(stored))


@pytest.mark.parametrize("task", ["classify", "segment"])
def test_a_new_model_uses_and_saves_what_timm_declares(task, weights, tmp_path):
    pointel.create(P2P, task, 2, weights=weights(RESNET), **SMALL).save(tmp_path)
    assert_standardises(pointel.load(tmp_path, precision="float32"), *DECLARED)


@pytest.mark.parametrize(("run", "name"), [("v2-p2p", RESNET), ("v2-p2p-parts", VIT)])
def test_an_earlier_run_keeps_imagenets_when_saved_again(run, name, weights, tmp_path):
    model = pointel.load(RUNS / run, weights=weights(name), precision="float32")
    assert_standardises(model, *IMAGENET)
    model.save(tmp_path)
    assert_standardises(pointel.load(tmp_path, precision="float32"), *IMAGENET)


@pytest.mark.parametrize("is_earlier", [True, False])
def test_init_passes_them_on(is_earlier, shapes, weights, tmp_path):
    start = tmp_path / "start"
    if is_earlier:
        shutil.copytree(RUNS / "v2-p2p", start)
    else:
        pointel.create(P2P, classes=2, weights=weights(RESNET), **SMALL).save(start)
    settings = {"weights": weights(RESNET), "epochs": 1}
    pointel.train(shapes, tmp_path / "head", init=start, freeze=True, **settings)
    # Naming the model again leaves its other settings behind, but not these.
    again = {"model": "p2p:test_resnet", **SMALL, **settings}
    pointel.pretrain(shapes, tmp_path / "next", init=tmp_path / "head", **again)
    before, head, last = (
        pointel.load(tmp_path / name, weights=weights(RESNET), precision="float32")
        for name in ("start", "head", "next")
    )
    np.testing.assert_allclose(head.embed(cloud()), before.embed(cloud()), atol=1e-5)
    assert_standardises(last, *(IMAGENET if is_earlier else DECLARED))


def test_an_earlier_unfinished_run_resumes_with_imagenets(shapes, weights, tmp_path, monkeypatch):
    settings = {"model": P2P, "weights": weights(RESNET), "epochs": 2, "batch_size": 8, **SMALL}
    advance, broken = Trainer._advance, tmp_path / "broken"
    with monkeypatch.context() as patch:
        patch.setattr(P2PConfig, "for_image_model", lambda self, _: self)  # as 0.2.0 had it
        whole = pointel.train(shapes, tmp_path / "whole", **settings)
        patch.setattr(
            Trainer, "_advance", lambda s, a, b, _: advance(s, a, b, [1] * (s.state.step == 2))
        )
        with pytest.raises(PointelError, match="interrupted"):
            pointel.train(shapes, broken, **settings)
    forget_statistics(broken)
    assert same_weights(whole, pointel.train(shapes, broken, resume=True))
    assert_standardises(pointel.load(broken, precision="float32"), *IMAGENET)


def test_they_are_no_setting(weights):
    with pytest.raises(PointelError, match="unknown setting 'image_mean'"):
        pointel.create(P2P, classes=2, weights=weights(RESNET), image_mean=(0, 0, 0))
