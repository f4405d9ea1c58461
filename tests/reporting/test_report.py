"""What a report holds for each kind of run, and how it lives in the run folder."""

import html
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from backbones import RESNET, SMALL
from helpers import TOY, cloud, flags, run_command, save, write_classes

import pointel
from pointel import PointelError
from pointel.reporting import budget, charts, evidence, write_report
from pointel.runtime.run_dir import RunFolder
from pointel.runtime.time_budget import TimeBudget
from pointel.training.schedule import ProgressClock

BRIEF = TOY | {"epochs": 2, "batch_size": 8}


def read(file):
    """The page's words, and the data that its scripts are given."""
    page = file.read_text("utf-8")
    embedded = json.loads(re.search('id="embedded">(.*?)</script>', page)[1])
    body = page[page.index("<body>") : page.index("<script")]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split()), embedded


def report(run, out=None, data=None):
    return read(write_report(pointel.load(run), run, data, out))


def test_training_reports_from_the_test_pass(shapes, tmp_path, monkeypatch, reports):
    monkeypatch.setattr(evidence, "infer", None)
    model = pointel.train(shapes, tmp_path, **BRIEF)
    words, embedded = read(tmp_path / "report.html")
    assert f"Accuracy {model.metrics['test']['accuracy']:.1%} 6 test shapes" in words
    assert str(shapes) in words and "learning rate 0.008" in words and "Learning curves" in words
    assert len(embedded["clouds"]) == 6 and all(embedded["clouds"])
    assert report(tmp_path) == (words, embedded)

    outputs = RunFolder(tmp_path).read_outputs()
    files = [shapes / name for name in model.splits["test"]]
    chances = [prediction.probability for prediction in model.predict(files)]
    assert outputs["probability"] == pytest.approx(chances, abs=0.02)
    assert outputs["features"] == pytest.approx(model.embed(files)[outputs["kept"]], abs=0.05)


def test_the_surest_mistake_comes_first(tmp_path):
    data = tmp_path / "data"
    write_classes(data / "train"), write_classes(data / "test", 3, first=50)
    save(data / "test/disc/misfiled.npy", cloud("rod", 99))
    pointel.train(data, tmp_path / "run", **BRIEF | {"epochs": 15}, report=True)
    words, _ = read(tmp_path / "run/report.html")
    assert re.search(r"turn it\. disc predicted rod, \d+% test/disc/misfiled.npy", words)
    assert "disc taken for rod 1" in words


def test_data_that_has_moved_changed_or_gone(tmp_path):
    data, run = write_classes(tmp_path / "data"), tmp_path / "run"
    tested = list(pointel.train(data, run, **BRIEF).splits["test"])
    moved = data.rename(tmp_path / "moved")
    words, embedded = report(run)
    assert f"no longer at {data}" in words and "t-SNE map" in words and tested[0] in words
    assert not any(embedded["clouds"])

    save(moved / tested[0], cloud(seed=500))
    words, embedded = report(run, data=moved)
    assert "1 of the 6 test shapes have changed" in words
    assert sum(map(bool, embedded["clouds"])) == 5
    with pytest.raises(PointelError, match="none of the test shapes"):
        report(run, data=write_classes(tmp_path / "other", 2, first=70))
    with pytest.raises(PointelError, match="absent"):
        report(run, data=tmp_path / "absent")


def test_damaged_files_leave_notes(trained, tmp_path):
    run = Path(shutil.copytree(trained, tmp_path / "run"))
    for name in "history.jsonl", "test-outputs.safetensors":
        (run / name).write_text("{")
    words, _ = report(run)
    assert words.count("is missing or damaged") == 2 and "confusion matrix" in words


def test_a_version_1_run(tmp_path):
    words, _ = report(Path(__file__).parents[1] / "runs/v1", tmp_path / "old.html")
    assert "does not record where its data is" in words and "confusion matrix" in words


def test_saved_models(trained, shapes, tmp_path):
    pointel.load(trained).save(tmp_path / "a")
    assert "no record of its training" in report(tmp_path / "a")[0]
    assert "6 of 6 test shapes were scored for this" in report(tmp_path / "a", data=shapes)[0]
    pointel.create("vipformer-tiny", classes=["ball", "rod"], **TOY).save(tmp_path / "b")
    assert "Not recorded" in report(tmp_path / "b")[0]
    assert "24 of 36 given shapes were scored" in report(tmp_path / "b", data=shapes)[0]


def test_without_a_test_split(shapes, tmp_path):
    pointel.train(shapes, tmp_path, test_fraction=0, report=True, **BRIEF)
    assert "of validation shapes, so they flatter" in read(tmp_path / "report.html")[0]


def test_before_and_after_fine_tuning(shapes, tmp_path):
    donor, run = tmp_path / "donor", tmp_path / "run"
    pointel.pretrain(shapes, donor, report=True, **BRIEF)
    words, _ = read(donor / "report.html")
    assert "Linear probe accuracy" in words and "t-SNE map" in words
    pointel.train(shapes, run, init=donor, epochs=1, report=True)
    words, _ = read(run / "report.html")
    assert "Before fine-tuning 6 of 6" in words and "After fine-tuning 6 of 6" in words

    pointel.pretrain(shapes, donor, seed=1, overwrite=True, **BRIEF)
    assert not (donor / "report.html").exists()
    words, _ = report(run)
    assert "has been trained again" in words and "Before fine-tuning 6" not in words


@pytest.mark.parametrize(
    "family, settings", [("p2p", SMALL | {"epochs": 1}), ("views", {"image_size": 32})]
)
def test_the_images_of_an_image_model(family, settings, shapes, weights, tmp_path):
    chosen = {"model": f"{family}:{RESNET}", "weights": weights(RESNET), **settings}
    pointel.train(shapes, tmp_path, report=True, **chosen)
    words, _ = read(tmp_path / "report.html")
    assert "What the image model sees" in words and "t-SNE map" in words


def test_a_users_files_are_left_alone(shapes, tmp_path, capsys):
    (own := tmp_path / "report.html").write_text("mine")
    model = pointel.train(shapes, tmp_path, report=True, **BRIEF)
    assert "was not written by pointel" in capsys.readouterr().err
    pointel.train(shapes, tmp_path, overwrite=True, **BRIEF)
    with pytest.raises(PointelError, match="was not written by pointel"):
        write_report(model, tmp_path)
    with pytest.raises(PointelError, match=r"ends in \.html"):
        write_report(model, tmp_path, out=tmp_path / "model.safetensors")
    assert own.read_text() == "mine"


def test_a_failed_report_keeps_the_run_and_resume_writes_it(
    shapes, tmp_path, monkeypatch, capsys, reports
):
    with monkeypatch.context() as patch:
        patch.setattr(charts, "curves", None)
        pointel.train(shapes, tmp_path, report=True, **BRIEF)
    assert "The run is saved, but not its report" in capsys.readouterr().err
    pointel.train(shapes, tmp_path, resume=True, report=False)
    assert not (tmp_path / "report.html").exists()
    pointel.train(shapes, tmp_path, resume=True)
    assert (tmp_path / "report.html").exists()


def test_the_first_of_two_workers_writes_it(shapes, tmp_path):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    arguments = "train", shapes, "--out", tmp_path, "--report", *flags(**BRIEF)
    job = run_command(*arguments, launcher=[*launcher, "--local-addr=127.0.0.1"])
    assert job.returncode == 0 and job.stderr.count("Report: ") == 1, job.stderr


def test_evaluation_stops_when_its_time_is_spent(monkeypatch):
    done = []
    monkeypatch.setattr(budget.time, "monotonic", lambda: len(done) / 2)
    budget.ReportBudget(seconds=20).spend(done.extend, np.arange(1000), fraction=0.5)
    assert done == list(range(20))


def test_minutes_leave_time_for_the_report(monkeypatch):
    monkeypatch.setattr("time.monotonic", lambda: 54)
    budget = TimeBudget(1, started=0)
    assert ProgressClock(None, 10, budget).after(0, 0.5, 0) == 0.5
    budget.reserve(5)
    assert ProgressClock(None, 10, budget).after(0, 0.5, 0) == 1


def test_many_classes_and_collapsed_features():
    counts = np.eye(500, dtype=int)
    counts[499, 498] = 3
    figure = charts.confusion(counts, [f"c{place}" for place in range(500)])
    assert figure["cells"] == 60 and figure["layout"]["xaxis"]["ticktext"][-1] == "c499"
    nothing = np.zeros(6, int)
    figure = charts.feature_map(np.ones((6, 4)), "abcdef", nothing - 1, [], nothing)
    assert np.isfinite(figure["data"][0]["x"]).all()
