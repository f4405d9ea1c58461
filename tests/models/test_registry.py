"""Models from outside the package, with examples/pointnet as the proof."""

import json
import os
import runpy
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TOY, cloud, json_lines, run_command, save

import pointel
from pointel import PointelError
from pointel.models import registry

EXAMPLE = Path(__file__).parents[2] / "examples/pointnet"
BRIEF = {"points": 64, "hidden": 16, "batch_size": 8, "report": False}


@pytest.fixture
def example(monkeypatch):
    monkeypatch.setattr(registry, "_MODELS", dict(registry._MODELS))
    return runpy.run_path(str(EXAMPLE / "pointel_pointnet.py"))


def test_an_added_model_pretrains_trains_searches_and_exports(example, shapes, tmp_path):
    assert {"pointnet", "vipformer-tiny", "p2p", "views"} <= set(pointel.list_models())
    encoder = pointel.pretrain(shapes, tmp_path / "encoder", model="pointnet", epochs=2, **BRIEF)
    assert encoder.embed(cloud()).shape == (1, 64)
    model = pointel.train(shapes, tmp_path / "run", init=tmp_path / "encoder", epochs=15)
    assert model.config.architecture.hidden == 16 and model.metrics["test"]["accuracy"] == 1
    rod = cloud("rod", 99)
    np.testing.assert_array_equal(pointel.load(tmp_path / "run").embed(rod), model.embed(rod))
    pointel.index(model, shapes, tmp_path / "index")
    assert "rod" in pointel.search(tmp_path / "index", rod)[0].matches[0].name
    assert pointel.export(model, tmp_path / "model.onnx")["difference"] < 1e-4


def test_an_installed_package_adds_its_model_to_the_command_line(shapes, tmp_path):
    """Its entry point is laid out as pip would install it."""
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    ((group, entries),) = project["entry-points"].items()
    (info := tmp_path / "site/pointel_pointnet-0.1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: pointel-pointnet\nVersion: 0.1.0\n")
    (info / "entry_points.txt").write_text(f"[{group}]\npointnet = {entries['pointnet']}\n")
    paths = [str(info.parent), str(EXAMPLE), *filter(None, [os.environ.get("PYTHONPATH")])]
    env, run = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}, tmp_path / "run"
    flags = "--model", "pointnet", "--hidden", 16, "--points", 64, "--epochs", 30
    trained = run_command("train", shapes, "--out", run, *flags, env=env)
    assert trained.returncode == 0, trained.stderr
    assert json.loads((run / "config.json").read_text())["architecture"] == {"hidden": 16}
    file = save(tmp_path / "rod.npy", cloud("rod", 99))
    assert (
        json_lines(run_command("predict", run, file, "--json", env=env).stdout)[0]["label"] == "rod"
    )
    with pytest.raises(PointelError, match=r"unknown model 'pointnet'.*install the package"):
        pointel.load(run)


def test_each_family_keeps_its_own_settings(example, shapes, tmp_path):
    assert pointel.create("pointnet", architecture={"hidden": 8}).network.encoder.num_features == 32
    with pytest.raises(PointelError, match="vipformer-tiny has no setting hidden"):
        pointel.create("vipformer-tiny", hidden=8)
    with pytest.raises(PointelError, match="pointnet has no setting depth"):
        pointel.create("pointnet", depth=2)
    with pytest.raises(PointelError, match="pointnet cannot segment"):
        pointel.create("pointnet", "segment", 2)
    pointel.train(shapes, tmp_path, epochs=0, **TOY)
    assert "hidden" not in json.loads((tmp_path / "config.json").read_text())["settings"]


def test_bad_registrations(example):
    class Clashing(pointel.Architecture):
        scale: float = 1

    with pytest.raises(PointelError, match="exists"):
        pointel.register_model("pointnet", example["PointNet"])
    with pytest.raises(PointelError, match="cannot name a model"):
        pointel.register_model("a:b", example["PointNet"])
    with pytest.raises(PointelError, match="its own setting 'scale'"):
        pointel.register_model("other", example["PointNet"], Clashing())
    pointel.register_model("other", lambda _: torch.nn.Linear(3, 3))
    with pytest.raises(PointelError, match=r"must be a pointel\.Encoder"):
        pointel.create("other")


@pytest.mark.parametrize("change", ["another head", "another layer", "no such model"])
def test_what_could_not_be_loaded_again_is_not_saved(example, tmp_path, change):
    model = pointel.create("pointnet", classes=3)
    if change == "another head":
        model.network.head = torch.nn.Linear(256, 3)
    elif change == "another layer":
        model.network.encoder.mlp[2] = torch.nn.Tanh()
    else:
        del registry._MODELS["pointnet"]
    with pytest.raises(PointelError, match=r"could not be loaded again|unknown model"):
        model.save(tmp_path / "run")
    assert not (tmp_path / "run").exists()
