"""`--model auto`."""

import json
from types import SimpleNamespace

import pytest
import torch
from helpers import TOY, write_classes

import pointel
from pointel import PointelError
from pointel.config import PretrainSettings, TrainSettings
from pointel.data.entry import Entry, Listing
from pointel.models import with_architectures
from pointel.training.auto import choose


@pytest.fixture
def chosen(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)

    def run(counts, tested=0, kind=TrainSettings, device="cpu", **settings):
        entries = [Entry("", "", label=str(c)) for c, n in enumerate(counts) for _ in range(n)]
        entries += [Entry("", "", label="0", split="test")] * tested + [Entry("", "")] * 500
        monkeypatch.setattr("pointel.training.auto.list_data", lambda _: Listing("", entries, []))
        workers = SimpleNamespace(size=1, device=torch.device(device))
        return choose(with_architectures(kind)(**settings), "data", workers)

    return run


def test_few_labels_get_views_and_many_a_trained_network(chosen):
    assert chosen([10] * 40, 2468).settings == {"model": "views"}
    assert chosen([10, 10, 5000]).settings == {"model": "views"}
    assert chosen([200] * 40, 2468).settings == {"model": "vipformer-tiny"}
    assert chosen([10, 10, 50_000]).settings == {"model": "vipformer-tiny"}
    assert chosen([10, 10], tensorboard=True, freeze=False).settings == {"model": "views"}
    few = chosen([200] * 40, 2468, labels_per_class=10)
    assert few.settings == {"model": "views"} and "10 labelled shapes a class" in few.reason


def test_time_and_device_count(chosen):
    hurried = chosen([10] * 40, 2468, minutes=1)
    assert hurried.settings["model"] == "vipformer-tiny" and "minutes" in hurried.reason
    assert chosen([10] * 40, 2468, minutes=10).settings["model"] == "views"
    assert chosen([10] * 40, 2468, minutes=1, device="cuda").settings["model"] == "views"
    assert len(chosen([200] * 40, minutes=5).settings) == 1
    assert len(chosen([200] * 40, minutes=60).settings) > 1


@pytest.mark.parametrize(
    "settings",
    [
        {"epochs": 5},
        {"rotate": "any"},
        {"inputs": ["colour"]},
        {"task": "segment"},
        {"dim": 64},
        {"crop": 0.3},
        {"kind": PretrainSettings},
    ],
    ids=str,
)
def test_what_views_cannot_do_gets_a_trained_network(chosen, settings):
    assert chosen([10, 10], **settings).settings["model"] == "vipformer-tiny"


def test_the_choice_is_said_saved_and_kept(shapes, tmp_path, capsys):
    pointel.train(shapes, tmp_path / "run", model="auto", epochs=1, **TOY)
    assert "Chose vipformer-tiny: depth=" in capsys.readouterr().err
    saved = json.loads((tmp_path / "run/config.json").read_text())
    assert saved["model"] == saved["settings"]["model"] == "vipformer-tiny"
    pointel.train(shapes, tmp_path / "run", model="auto", resume=True)
    tuned = pointel.train(shapes, tmp_path / "tuned", model="auto", init=tmp_path / "run", epochs=0)
    assert tuned.config.architecture.dim == 16 and "Chose" not in capsys.readouterr().err


def test_a_failed_download_names_the_offline_choice(tmp_path, offline, cli):
    data = write_classes(tmp_path / "data", 4)
    code, _, said = cli("train", data, "--out", tmp_path / "run")
    assert code == 1 and "Chose views" in said and "--model vipformer-tiny" in said
    assert not (tmp_path / "run").exists()


def test_data_without_classes_gets_its_own_message(tmp_path, offline):
    data = write_classes(tmp_path / "data", 2, "{kind}{seed}.npy")
    with pytest.raises(PointelError, match="has no labels"):
        pointel.train(data, tmp_path / "run")
