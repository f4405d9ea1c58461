"""P2P as users meet it."""

import json
import shutil
from functools import partial

import numpy as np
import pytest
import timm
import torch
from backbones import RESNET, SMALL, SWIN, VIT, made_up
from helpers import cloud, json_lines, same_weights, save
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import nn

import pointel
from pointel import PointelError, config, models
from pointel.models.backbones import backbone
from pointel.tasks import build_network, task_of
from pointel.training import sweep

TRAIN = models.with_architectures(config.TrainSettings)

P2P = f"p2p:{RESNET}"


@pytest.fixture(scope="module")
def run(shapes, weights, tmp_path_factory):
    out = tmp_path_factory.mktemp("p2p")
    pointel.train(shapes, out, model=P2P, weights=weights(RESNET), epochs=25, batch_size=8, **SMALL)
    return out


@pytest.mark.parametrize(
    ("name", "millions"),
    [
        *zip(
            [f"vit_{s}_patch16_224" for s in ("tiny", "small", "base", "large")],
            [0.10, 0.12, 0.15, 0.22],
        ),
        *zip(
            [f"swin_{s}_patch4_window7_224" for s in ("tiny", "small", "base", "large")],
            [0.13, 0.15, 0.17, 0.22],
        ),
        *zip(
            [f"convnext_{s}" for s in ("tiny", "small", "base", "large")], [0.12, 0.14, 0.16, 0.19]
        ),
    ],
)
def test_trainable_parameters_are_the_supplements(name, millions, monkeypatch):
    def without_values(source, *_):
        with torch.device("meta"):
            return timm.create_model(source.name, num_classes=0)

    # timm 1.0.20 reads its rates of stochastic depth from a tensor.
    monkeypatch.setattr(torch, "linspace", partial(torch.linspace, device="cpu"))
    monkeypatch.setattr(backbone, "fetch", lambda source: ({}, source))
    monkeypatch.setattr(backbone, "_create", without_values)
    monkeypatch.setattr(backbone, "_checksum", id)
    planned = models.model_config(config.ModelSettings(model=f"p2p:{name}"), "classify")
    _, network = build_network(task_of(planned).for_classes(list(map(str, range(40))), {}))
    trained = sum(value.numel() for value in network.parameters() if value.requires_grad)
    assert trained / 1e6 == pytest.approx(millions, abs=0.02)


def test_it_learns_and_stores_only_what_it_trained(run, shapes, weights):
    model = pointel.load(run)
    assert model.metrics["test"]["accuracy"] == pointel.evaluate(run, shapes)["accuracy"] >= 5 / 6
    stored = [k for k in load_file(run / "model.safetensors") if ".backbone." in k]
    assert stored and all(".bn" in k or "downsample" in k or "conv1." in k for k in stored)
    assert all(load_file(run / "model.safetensors")[k].ndim < 2 for k in stored)
    now = model.network.encoder.backbone.model.state_dict()
    for name, was in made_up(RESNET).items():
        if name in now and was.ndim:
            assert now[name].equal(was) == (was.ndim > 1), name
    source = json.loads((run / "config.json").read_text())["image_model"]
    assert source["name"] == RESNET and len(source["sha256"]) == 64


def test_other_upstream_weights_are_an_error(run, shapes, weights, tmp_path, monkeypatch):
    other = weights(RESNET, 1)
    with pytest.raises(PointelError, match="other weights"):
        pointel.load(run, weights=other)
    with pytest.raises(PointelError, match="other weights"):
        pointel.train(shapes, tmp_path / "next", init=run, weights=other, epochs=1)
    with pytest.raises(PointelError, match="other weights"):
        pointel.train(shapes, run, weights=other, resume=True)
    # The same tensors in another format are the same weights.
    torch.save({"state_dict": made_up(RESNET)}, tmp_path / "same.pth")
    assert same_weights(pointel.load(run, weights=tmp_path / "same.pth"), pointel.load(run))


def test_weights_from_the_hub(shapes, tmp_path, monkeypatch):
    served = made_up(RESNET)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("timm.models.load_state_dict_from_hf", lambda *_, **__: dict(served))
    model = pointel.train(shapes, tmp_path, model="p2p:test_resnet", epochs=1, **SMALL)
    assert model.config.image_model.name == RESNET and same_weights(model, pointel.load(tmp_path))
    served["conv1.0.weight"] = served["conv1.0.weight"] + 1e-6
    with pytest.raises(PointelError, match="the hub: has other weights"):
        pointel.load(tmp_path)


@pytest.mark.parametrize("how", ["train", "save", "pack"])
def test_a_self_contained_run_needs_nothing_else(how, shapes, weights, tmp_path, offline, cli):
    file, out = shutil.copy(weights(RESNET), tmp_path / "w.safetensors"), tmp_path / "run"
    settings = {"model": P2P, "weights": file, "self_contained": how == "train", **SMALL}
    model = pointel.train(shapes, out, epochs=1, **settings)
    if how == "save":
        model.save(out, overwrite=True, self_contained=True)
    if how == "pack":
        assert cli("pack", out)[0] == 0
    file.unlink()
    moved = out.rename(tmp_path / "moved")
    assert same_weights(model, pointel.load(moved))
    pointel.load(moved).save(moved, overwrite=True)
    pointel.train(shapes, tmp_path / "next", init=moved, epochs=1)
    shutil.rmtree(moved)
    assert pointel.load(tmp_path / "next").predict(cloud())


def test_frozen_weights_that_a_user_changed_are_saved(weights, tmp_path):
    model = pointel.create(P2P, classes=2, weights=weights(RESNET), **SMALL)
    next(model.network.encoder.backbone.parameters()).data += 1
    model.save(tmp_path)
    assert same_weights(model, pointel.load(tmp_path))


def test_a_resumed_run_equals_an_unbroken_one(shapes, weights, tmp_path, monkeypatch):
    from pointel.training.trainer import Trainer

    settings = {"model": P2P, "weights": weights(RESNET), "epochs": 3, "batch_size": 8, **SMALL}
    whole, advance = pointel.train(shapes, tmp_path / "whole", **settings), Trainer._advance
    with monkeypatch.context() as patch, pytest.raises(PointelError, match="interrupted"):
        patch.setattr(
            Trainer, "_advance", lambda s, a, b, _: advance(s, a, b, [1] * (s.state.step == 4))
        )
        pointel.train(shapes, tmp_path / "broken", **settings)
    assert same_weights(whole, pointel.train(shapes, tmp_path / "broken", resume=True))


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("p2p:resnet18x", {}, "unknown image model 'resnet18x' .did you mean resnet18"),
        ("p2p:resnet18.nothing", {}, "unknown image model"),
        ("views:", {}, "could not download timm/vit_small.*no route.*weights=.*builtin"),
        ("p2p:resnet18", {}, "could not download"),
        (P2P, {"weights": "absent.pth"}, "no such file"),
        (P2P, {"weights": __file__}, "is damaged, or holds more than tensors"),
        (P2P, {"dim": 32}, "has no setting dim"),
        (P2P, {"image_size": 32, "object_size": 48}, "object_size must be at most"),
        ("vipformer-tiny", {"pooling": "max"}, "has no setting pooling"),
        ("vipformer-tiny:resnet18", {}, "unknown model"),
        ("views", {"task": "segment"}, "cannot segment"),
        ("views", {"inputs": ["colour"]}, "coordinates alone"),
    ],
)
def test_refusals(name, settings, message, offline):
    with pytest.raises(PointelError, match=message):
        pointel.create(name, classes=2, **settings)


def test_weights_that_do_not_fit_are_refused(weights, tmp_path):
    whole = made_up(RESNET)
    fewer = {k: v for k, v in whole.items() if k != "layer2.0.conv1.weight"}
    for wrong in made_up(VIT), fewer, whole | {"layer5.weight": torch.ones(1)}:
        save_file(wrong, tmp_path / "wrong.safetensors")
        with pytest.raises(PointelError, match="cannot be built"):
            pointel.create(P2P, classes=2, weights=tmp_path / "wrong.safetensors")
    with pytest.raises(PointelError, match="multiple of 16"):
        pointel.create(f"p2p:{VIT}", classes=2, weights=weights(VIT), image_size=40)


def test_a_budget_too_short_for_voting_is_refused(shapes, weights, tmp_path):
    settings = SMALL | {"views": (72, 18), "weights": weights(RESNET)}
    with pytest.raises(PointelError, match=r"scoring with 1296 views.*fewer views="):
        pointel.train(shapes, tmp_path, model=P2P, minutes=0.07, batch_size=2, **settings)


def test_commands(run, shapes, cli, tmp_path):
    file = save(tmp_path / "rod.npy", cloud("rod", 99))
    code, out, _ = cli("predict", run, file, "--views", 3, 1, "--json")
    assert code == 0 and json_lines(out)[0]["label"] == "rod"
    assert cli("images", run, file, "--views", 3, 2, "--out", tmp_path / "seen")[0] == 0
    sheet = np.asarray(Image.open(tmp_path / "seen/rod.views.png"))
    images = pointel.load(run, views=(3, 2)).images(file)[0]
    assert (
        sheet.shape == (64, 96, 3) and (sheet[32:, 32:64] == images[4]).all() and images.std() > 1
    )
    code, _, error = cli("predict", P2P, file)
    assert code == 1 and "needs training" in error


def test_pretraining_and_freezing(shapes, weights, tmp_path):
    settings = {"model": P2P, "weights": weights(RESNET), "epochs": 1, **SMALL}
    start = pointel.pretrain(shapes, tmp_path / "start", **settings)
    tuned = pointel.train(shapes, tmp_path / "head", init=tmp_path / "start", freeze=True, epochs=2)
    np.testing.assert_allclose(tuned.embed(cloud()), start.embed(cloud()), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "cells"), [("backbones", 12), ("views", 10), ("pooling", 3), ("pooling-parts", 3)]
)
def test_packaged_grids_name_real_models(name, cells):
    grid = sweep.Grid(**config.read_toml(f"p2p-{name}", config.RECIPES / "grids"))
    found = list(sweep._cells(grid, {}, name))
    assert len(found) == cells
    for _, stages in found:
        settings = TRAIN(**config.with_recipe(TRAIN, stages["train"]))
        assert (
            models.model_config(settings, settings.task).image_model.name in timm.list_pretrained()
        )


@pytest.mark.parametrize("task", ["classify", "segment"])
@pytest.mark.parametrize("recipe", ["p2p-cpu", "p2p-scanobjectnn", "vipformer-shapenetpart"])
def test_packaged_recipes_are_valid(recipe, task):
    given = config.with_recipe(TRAIN, {"recipe": recipe, "task": task})
    size = models.model_config(TRAIN(**given), task).architecture
    assert recipe != "p2p-cpu" or size.image_size == {"classify": 64, "segment": 128}[task]


def test_a_grid_of_views_trains_once(shapes, weights, tmp_path):
    (tmp_path / "grid.toml").write_text('[train]\n[eval]\n[vary]\n"eval.views" = [[1, 1], [3, 2]]')
    settings = {"model": P2P, "weights": weights(RESNET), "epochs": 1, **SMALL}
    rows = pointel.grid(tmp_path / "grid.toml", shapes, tmp_path / "out", **settings)
    (run,) = (tmp_path / "out").glob("train-*")
    for row in rows:
        assert row["mean"] == pointel.evaluate(run, shapes, views=row["eval.views"])["accuracy"]
    assert len(rows) == 2


def test_weights_behind_a_link_and_within_the_run_that_is_replaced(
    shapes, weights, tmp_path, monkeypatch, offline
):
    (tmp_path / "link.safetensors").symlink_to(shutil.copy(weights(RESNET), tmp_path / "blob"))
    (tmp_path / "here").mkdir(), monkeypatch.chdir(tmp_path / "here")
    settings = {"model": P2P, "epochs": 1, **SMALL}
    pointel.train(shapes, "../run", weights="../link.safetensors", self_contained=True, **settings)
    (tmp_path / "blob").unlink()
    pointel.train(
        shapes, "../run", weights="../run/image-model.safetensors", overwrite=True, **settings
    )
    assert pointel.load("../run").predict(cloud())


def test_shared_batch_norm_keeps_timms_activations(weights):
    from pointel.runtime.distributed import with_shared_batch_norm

    name = "test_efficientnet.r160_in1k"
    network = pointel.create(f"p2p:{name}", classes=2, weights=weights(name), **SMALL).network
    before = network(points := torch.randn(2, 64, 3))
    shared = with_shared_batch_norm(network).eval()
    assert isinstance(shared.encoder.prompt.smooth[1], nn.SyncBatchNorm)
    torch.testing.assert_close(shared(points), before)


@pytest.mark.parametrize(("name", "step"), [(RESNET, 0.05), (VIT, 0.01)])
def test_only_batch_norm_learns_faster(name, step, weights):
    from pointel.training.optim import Optimiser

    network = pointel.create(f"p2p:{name}", classes=2, weights=weights(name), **SMALL).network
    value = next(value for value in network.encoder.backbone.parameters() if value.requires_grad)
    before, value.grad = value.clone(), torch.ones_like(value)
    Optimiser(network, config.TrainSettings(norm_boost=5, learning_rate=0.01)).step()
    torch.testing.assert_close(before - value, torch.full_like(value, step))


def test_weights_with_buffers_that_timm_no_longer_saves(weights, tmp_path):
    """As the hub's Swin files have."""
    stored = load_file(weights(SWIN)) | {"layers.0.blocks.1.attn_mask": torch.zeros(64, 49, 49)}
    save_file(stored, tmp_path / "swin.safetensors")
    model = pointel.create(f"p2p:{SWIN}", classes=2, weights=tmp_path / "swin.safetensors")
    name = "layers.1.downsample.reduction.weight"
    assert model.network.encoder.backbone.model.state_dict()[name].equal(stored[name])
