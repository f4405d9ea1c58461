"""Runs resume, pack and are replaced where a file that is open or mapped cannot be changed."""

import pytest
import windows
from backbones import VIT
from helpers import TOY, cloud, same_weights

import pointel
from pointel.runtime.run_dir import RunFolder


@pytest.fixture(autouse=True)
def no_file_is_refused(monkeypatch):
    refused = windows.impose(monkeypatch)
    yield
    assert not refused


def test_resuming_and_overwriting_a_loaded_run(shapes, tmp_path, monkeypatch):
    settings, run = TOY | {"epochs": 2, "batch_size": 8}, tmp_path / "run"
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(RunFolder, "finish", lambda *_: 1 / 0)
        pointel.train(shapes, run, **settings)
    assert (run / "checkpoint.safetensors").exists()
    resumed, loaded = pointel.train(shapes, run, resume=True), pointel.load(run)
    again = pointel.train(shapes, run, overwrite=True, **settings)
    assert same_weights(resumed, loaded) and same_weights(loaded, again)


def test_packing_a_loaded_run_and_updating_its_index(weights, tmp_path):
    run, index = tmp_path / "run", tmp_path / "index"
    pointel.create(f"views:{VIT}", weights=weights(VIT)).save(run)
    pointel.pack(run)
    model = pointel.load(run)
    pointel.pack(run)
    model.save(run, overwrite=True)
    pointel.index(model, cloud(), index)
    opened = pointel.Index(index)
    assert opened.search(cloud())[0].matches[0].score == pytest.approx(1, abs=1e-3)
    assert pointel.index(model, cloud("rod"), index)["count"] == 2
