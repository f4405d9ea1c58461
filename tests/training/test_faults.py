"""Runs that are killed, interrupted, damaged or crowded lose nothing."""

import errno
import json
import os
import random
import shutil
import signal
import subprocess
import time

import pytest
from helpers import TOY, cloud, command, flags, json_lines, same_weights, save

import pointel
from pointel import PointelError
from pointel.runtime.run_dir import RunFolder
from pointel.training import trainer
from pointel.utils import fs

SETTINGS = {"epochs": 6, "batch_size": 8, "dropout": 0.1, **TOY}


def interrupted(fit, data, run, at_step=7, **settings):
    """Ctrl-C arrives during a step."""
    step = trainer.Trainer._step

    def signalled(self, rate):
        if self.state.step == at_step:
            signal.raise_signal(signal.SIGINT)
        return step(self, rate)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer.Trainer, "_step", signalled)
        fit(data, run, **SETTINGS | settings)
    return run


def losses(run):
    return [row["loss"] for row in json_lines((run / "history.jsonl").read_text())]


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.glob("[!.]*")}


@pytest.mark.parametrize("fit", [pointel.train, pointel.pretrain])
def test_ctrl_c_saves_and_resuming_repeats_the_unbroken_run(fit, shapes, tmp_path):
    run = interrupted(fit, shapes, tmp_path / "run")
    assert RunFolder(run).read_checkpoint()[1]["step"] == 8
    for refused in lambda: pointel.load(run), lambda: fit(shapes, run):
        with pytest.raises(PointelError, match=r"unfinished.*resume=True"):
            refused()
    assert same_weights(fit(shapes, run, resume=True), fit(shapes, tmp_path / "whole", **SETTINGS))
    assert losses(run) == losses(tmp_path / "whole")


def test_kills_at_random_moments_end_with_the_unbroken_runs_weights(shapes, tmp_path):
    run, settings = tmp_path / "run", SETTINGS | {"epochs": 150}
    checkpoint, partial = run / "checkpoint.safetensors", run / ".checkpoint.safetensors.partial"

    def stamp(file):
        try:
            return file.stat().st_mtime_ns
        except FileNotFoundError:
            return None

    draw = random.Random(0)
    # Watching the partial file lands the kill inside a save.
    for watched, kill in (
        (checkpoint, signal.SIGKILL),
        (partial, signal.SIGKILL),
        (checkpoint, signal.SIGTERM),
    ):
        before = stamp(watched)
        words = command("train", shapes, "--out", run, "--resume", *flags(**settings))
        with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
            while stamp(watched) in (before, None) and process.poll() is None:
                time.sleep(0.0001)
            time.sleep(draw.uniform(0, 0.1) * (watched == checkpoint))
            process.send_signal(kill)
            progress = process.communicate()[1]
        assert process.returncode == -kill, progress
    assert "Stopped and saved" in progress
    resumed = pointel.train(shapes, run, resume=True)
    assert same_weights(resumed, pointel.train(shapes, tmp_path / "whole", **settings))


def test_resuming_says_what_changed(shapes, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "data")
    run = interrupted(pointel.train, data, tmp_path / "run")
    saved = contents(run)
    with pytest.raises(PointelError, match="epochs was 6 and is now 9"):
        pointel.train(data, run, resume=True, **SETTINGS | {"epochs": 9})
    with pytest.raises(PointelError, match="the other of"):
        pointel.pretrain(data, run, resume=True)
    save(data / "rod/new.npy", cloud("rod", 70))
    save(data / "ball/01.npy", cloud("ball", 71))
    (data / "disc/02.npy").unlink()
    with pytest.raises(
        PointelError, match=r"added: rod/new.npy; removed: disc/02.npy; changed: ball/01"
    ):
        pointel.train(data, run, resume=True)
    assert contents(run) == saved
    assert (
        pointel.train(shapes, run, resume=True).metrics["epochs"] == 6
    )  # the same data, elsewhere


def test_a_finished_run_is_replaced_only_when_asked(trained, shapes, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    (run / "notes.md").write_text("mine")
    saved = contents(run)
    with pytest.raises(PointelError, match=r"finished run.*overwrite=True"):
        pointel.train(shapes, run, **SETTINGS)
    with pytest.raises(PointelError, match="no such file"):
        pointel.train(tmp_path / "typo", run, overwrite=True)
    assert same_weights(pointel.train(shapes, run, resume=True), pointel.load(trained))
    assert contents(run) == saved
    pointel.train(shapes, run, overwrite=True, **SETTINGS)
    assert len(losses(run)) == 6 and (run / "notes.md").read_text() == "mine"


def test_a_failed_replacement_keeps_the_old_run(trained, shapes, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    for _ in range(2):
        with pytest.raises(PointelError, match="finite"):
            pointel.train(shapes, run, overwrite=True, learning_rate=1e30, **SETTINGS)
        assert contents(run / "replaced-run") == contents(trained)
    pointel.train(shapes, run, overwrite=True, **SETTINGS)
    assert not (run / "replaced-run").exists()


def test_resuming_before_the_first_checkpoint_keeps_the_settings(shapes, tmp_path):
    (interrupted(pointel.train, shapes, tmp_path) / "checkpoint.safetensors").unlink()
    model = pointel.train(shapes, tmp_path, resume=True)
    assert (model.metrics["epochs"], model.preparation.points) == (6, 64)


def test_resuming_does_not_need_the_initial_run(pretrained, shapes, tmp_path):
    donor = shutil.copytree(pretrained, tmp_path / "donor")
    run = interrupted(pointel.train, shapes, tmp_path / "run", init=donor)
    shutil.rmtree(donor)
    assert pointel.train(shapes, run, resume=True).metrics["init"]["new"] == ["head"]


def test_another_programs_files_are_never_replaced(shapes, tmp_path):
    (tmp_path / "config.json").write_text('{"hidden_size": 768}')
    with pytest.raises(PointelError, match="no readable pointel run"):
        pointel.train(shapes, tmp_path, overwrite=True)
    assert "768" in (tmp_path / "config.json").read_text()


def test_two_runs_cannot_share_a_folder(shapes, tmp_path):
    with RunFolder(tmp_path).claimed(), pytest.raises(PointelError, match="another run is writing"):
        pointel.train(shapes, tmp_path, **SETTINGS)
    assert not contents(tmp_path)


def test_a_full_disk_keeps_the_last_checkpoint(shapes, tmp_path, monkeypatch):
    run = interrupted(pointel.train, shapes, tmp_path / "run")
    saved, sync = contents(run)["checkpoint.safetensors"], os.fsync

    def full(descriptor):
        if os.fstat(descriptor).st_size > 10_000:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(descriptor)

    with monkeypatch.context() as patch, pytest.raises(PointelError, match="No space left"):
        patch.setattr(fs.os, "fsync", full)
        pointel.train(shapes, run, resume=True)
    assert contents(run)["checkpoint.safetensors"] == saved and not list(run.glob("*.partial"))
    assert pointel.train(shapes, run, resume=True).metrics["epochs"] == 6


def test_the_data_folder_is_only_read(shapes, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "data")
    paths = [data, *data.rglob("*")]
    for path in paths:
        path.chmod(0o555)
    stamps = [path.stat().st_mtime_ns for path in paths]
    pointel.train(data, tmp_path / "run", **SETTINGS)
    assert [path.stat().st_mtime_ns for path in paths] == stamps


DAMAGE = {
    "cut": lambda content: content[: len(content) // 2],
    "empty": lambda content: b"",
    "changed": lambda content: content[:-2] + bytes([content[-2] ^ 1]) + content[-1:],
}


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_run_is_named(trained, tmp_path, name, damage):
    file = shutil.copytree(trained, tmp_path / "run") / name
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    with pytest.raises(PointelError, match=f"{name}: is missing or damaged"):
        pointel.load(file.parent)


def test_a_damaged_checkpoint_is_named(shapes, tmp_path):
    file = interrupted(pointel.train, shapes, tmp_path) / "checkpoint.safetensors"
    file.write_bytes(DAMAGE["changed"](file.read_bytes()))
    with pytest.raises(PointelError, match=r"checkpoint\.safetensors: is missing or damaged"):
        pointel.train(shapes, tmp_path, resume=True)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 99, "novelty": 1}, "format version 99.*upgrade pointel"),
        ({"classes": ["a", "b"]}, "does not fit config.json"),
        ({"architecture": None}, "config.json is damaged: architecture"),
    ],
)
def test_a_config_that_cannot_be_followed(trained, tmp_path, change, cause):
    file = shutil.copytree(trained, tmp_path / "run") / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(PointelError, match=cause):
        pointel.load(file.parent)
