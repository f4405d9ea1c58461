"""`--model auto`."""

import json
from types import SimpleNamespace

import pytest
import torch
from helpers import TOY, write_boxes, write_classes

import pointel
from pointel import PointelError
from pointel.config import PretrainSettings, TrainSettings
from pointel.data.entry import Entry, Listing
from pointel.models import with_architectures
from pointel.runtime.distributed import World
from pointel.training.auto import choose, has_common_up


@pytest.fixture
def chosen(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)

    def run(counts, tested=0, kind=TrainSettings, device="cpu", up=True, **settings):
        monkeypatch.setattr("pointel.training.auto.has_common_up", lambda *_: up)
        entries = [Entry("", "", label=str(c)) for c, n in enumerate(counts) for _ in range(n)]
        entries += [Entry("", "", label="0", split="test")] * tested + [Entry("", "")] * 500
        monkeypatch.setattr("pointel.training.auto.list_data", lambda *_: Listing("", entries, []))
        workers = SimpleNamespace(size=1, device=torch.device(device))
        return choose(with_architectures(kind)(**settings), "data", workers)

    return run


FROZEN, TUNED, NEW = {"model": "builtin"}, {"init": "builtin"}, {"model": "vipformer-tiny"}


def test_few_labels_get_a_head_and_many_fine_tuning(chosen):
    assert chosen([10] * 40, 2468).settings == FROZEN
    assert chosen([10, 10, 5000]).settings == FROZEN
    assert chosen([500, 500]).settings == FROZEN
    assert chosen([200] * 40, 2468).settings == TUNED
    assert chosen([200] * 40, 2468, up=False).settings == FROZEN
    assert chosen([10, 10], tensorboard=True, freeze=False, folds=3).settings == FROZEN
    few = chosen([200] * 40, 2468, labels_per_class=10)
    assert few.settings == FROZEN and "10 labelled shapes a class" in few.reason


def test_time_and_device_count(chosen):
    hurried = chosen([200] * 40, minutes=0.5)
    assert hurried.settings == FROZEN and "minutes" in hurried.reason
    assert chosen([200] * 40, minutes=0.5, device="cuda").settings["init"] == "builtin"
    assert chosen([200] * 40, minutes=5).settings == TUNED
    assert chosen([200] * 40, minutes=60).settings.items() > TUNED.items()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"epochs": 5}, TUNED),
        ({"crop": 0.3}, TUNED),
        ({"rotate": "any"}, FROZEN),
        ({"inputs": ["size"]}, FROZEN),
        ({"inputs": ["size"], "epochs": 5}, TUNED),
        ({"inputs": ["colour"]}, NEW),
        ({"points": 64}, NEW),
        ({"dim": 64}, NEW),
        ({"kind": PretrainSettings}, NEW),
        ({"views": (2, 1)}, {"model": "views"}),
    ],
    ids=str,
)
def test_settings_get_a_model_that_has_them(chosen, settings, expected):
    assert chosen([10, 10], **settings).settings == expected


@pytest.mark.parametrize("tumbled", [False, True])
def test_the_labelled_shapes_show_whether_they_share_an_up(tumbled, tmp_path):
    data = write_boxes(tmp_path, 12, tumbled)
    asked = with_architectures(TrainSettings)(points=256)
    assert has_common_up(asked, data, World("cpu")) != tumbled


def test_the_choice_is_said_saved_and_kept(shapes, tmp_path, capsys):
    pointel.train(shapes, tmp_path / "run", model="auto", epochs=1, **TOY)
    assert "Chose vipformer-tiny: depth=" in capsys.readouterr().err
    saved = json.loads((tmp_path / "run/config.json").read_text())
    assert saved["model"] == saved["settings"]["model"] == "vipformer-tiny"
    pointel.train(shapes, tmp_path / "run", model="auto", resume=True)
    tuned = pointel.train(shapes, tmp_path / "tuned", model="auto", init=tmp_path / "run", epochs=0)
    assert tuned.config.architecture.dim == 16 and "Chose" not in capsys.readouterr().err


def test_the_default_needs_no_download(tmp_path, offline, cli):
    data = write_classes(tmp_path / "data", 4)
    code, out, said = cli("train", data, "--out", tmp_path / "run", "--points", 128)
    assert code == 0 and "Chose builtin" in said
    assert "-fold cross-validation; 95% interval" in out


def test_data_without_classes_gets_its_own_message(tmp_path, offline):
    data = write_classes(tmp_path / "data", 2, "{kind}{seed}.npy")
    with pytest.raises(PointelError, match="has no labels"):
        pointel.train(data, tmp_path / "run")
