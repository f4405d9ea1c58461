import shutil

import numpy as np
import pytest
import torch
from helpers import TOY, cloud, json_lines, same_weights, save, write_classes
from PIL import Image

import pointel
from pointel import PointelError, config
from pointel.tasks import contrastive
from pointel.tasks.metrics import spread
from pointel.training import sweep


def history(run):
    return json_lines((run / "history.jsonl").read_text())


@pytest.fixture
def bare(tmp_path):
    return write_classes(tmp_path / "bare", 4, "{kind} {seed}.npy")


def test_a_bare_folder_is_learned_from_and_watched_for_collapse(bare, tmp_path):
    gentle = {"rotate": "none", "stretch": 1, "crop": 0, "point_dropout": 0}  # blobs are much alike
    model = pointel.pretrain(bare, tmp_path / "run", epochs=40, **gentle, **TOY)
    rows = history(tmp_path / "run")
    assert model.metrics["shapes"] == {"train": 12, "val": 0, "test": 0}
    for loss in "imc", "cmc":
        assert np.mean([row[loss] for row in rows[-10:]]) < 0.8 * rows[0][loss]
    assert rows[-1]["spread"] > 0.05 and "probe_accuracy" not in rows[-1]
    assert pointel.load(tmp_path / "run").embed(bare).shape == (12, 32)
    with pytest.raises(PointelError, match="init=RUN"):
        model.predict(bare)


def test_collapse_shows_in_spread_and_rank():
    assert spread(np.ones((50, 8))) == pytest.approx({"spread": 0, "rank": 1}, abs=1e-6)
    assert spread(np.vstack([np.eye(8), -np.eye(8)])) == pytest.approx({"spread": 1, "rank": 8})


def test_labels_give_a_probe_that_picks_the_checkpoint(pretrained):
    best = max(row["probe_accuracy"] for row in history(pretrained))
    assert pointel.load(pretrained).metrics["chosen"]["probe_accuracy"] == best


def test_another_set_can_be_the_probe(bare, shapes, tmp_path):
    model = pointel.pretrain(bare, tmp_path / "a", probe=shapes, epochs=1, **TOY)
    assert model.metrics["chosen"]["probe_accuracy"] > 0.5
    with pytest.raises(PointelError, match="bare: has no labels"):
        pointel.pretrain(shapes, tmp_path / "b", probe=bare, **TOY)


def test_neither_labels_nor_test_shapes_reach_the_weights(tmp_path):
    models = []
    for name, pattern, first in ("a", "{kind}/{seed}.npy", 50), ("b", "{kind}{seed}.npy", 60):
        write_classes(tmp_path / name / "train", 3, pattern)
        write_classes(tmp_path / name / "test", 2, first=first)
        models.append(
            pointel.pretrain(
                tmp_path / name, tmp_path / f"{name}-run", epochs=2, val_fraction=0, **TOY
            )
        )
    assert same_weights(*models)


def test_objectives_and_alpha(bare, tmp_path):
    def first_step(**settings):
        model = pointel.pretrain(
            bare, tmp_path / "run", epochs=1, overwrite=True, **TOY, **settings
        )
        return model.metrics["chosen"], model.network.image is not None

    both, _ = first_step(alpha=0.25)
    assert both["loss"] == pytest.approx(both["imc"] + 0.25 * both["cmc"])
    for objective, has_images in ("imc", False), ("cmc", True):
        row, images = first_step(objective=objective)
        assert (row["loss"], images) == (pytest.approx(both[objective]), has_images)


def test_own_pictures_are_used_and_the_rest_are_rendered(tmp_path, monkeypatch):
    data, batches = tmp_path / "data", []
    for name in "abc":
        save(data / f"{name}.npy", cloud(seed=ord(name)))
    Image.new("RGB", (30, 30), "red").save(data / "a.png")
    monkeypatch.setattr(
        contrastive, "augment_images", lambda images: batches.append(images) or images
    )
    pointel.pretrain(data, tmp_path / "run", epochs=1, **TOY)
    is_red = (batches[0].mean((2, 3)) == torch.tensor([1, 0, 0])).all(1)
    assert is_red.sum() == 1 and 0.5 < batches[0][~is_red].mean() < 1

    (data / "b.png").write_bytes(b"no picture")
    with pytest.raises(PointelError, match=r"b\.png"):
        pointel.pretrain(data, tmp_path / "other", epochs=1, **TOY)
    pointel.pretrain(data, tmp_path / "other", epochs=1, pictures=False, **TOY)
    assert batches[-1][:, 1].mean((1, 2)).min() > 0.5


def test_the_papers_recipes_run(shapes, tmp_path):
    short = {"epochs": 3, "batch_size": 8}
    pointel.pretrain(
        shapes, tmp_path / "a", recipe="vipformer-pretrain", image_size=24, **short, **TOY
    )
    model = pointel.train(
        shapes, tmp_path / "b", recipe="vipformer-finetune", init=tmp_path / "a", **short
    )
    config = model.config
    assert (config.model, config.architecture.dropout) == ("vipformer-base", 0.5)
    assert config.preparation.points == 1024 and model.metrics["steps"] == 9


@pytest.mark.parametrize(
    ("name", "cells"), [("table-5", 16), ("table-6", 3), ("table-7", 2), ("cpu", 4)]
)
def test_packaged_grids_are_valid(name, cells):
    grid = sweep.Grid(**config.read_toml(f"vipformer-{name}", config.RECIPES / "grids"))
    assert len(list(sweep._cells(grid, {}, name))) == cells


def test_a_grid_runs_to_a_table_and_is_not_redone(shapes, tmp_path, cli):
    settings = [f"{name}={value}" for name, value in (TOY | {"epochs": 1}).items()]
    arguments = [
        "grid",
        "vipformer-cpu",
        shapes,
        "--out",
        tmp_path,
        "--seeds",
        0,
        1,
        "--set",
        *settings,
    ]
    code, out, _ = cli(*arguments, "--json")
    rows = json_lines(out)
    assert code == 0 and [(row["objective"], row["score"]) for row in rows] == [
        (None, "from scratch"),
        *((o, score) for o in ("imc", "cmc", "both") for score in ("linear SVM", "fine-tuned")),
    ]
    assert all(row["mean"] == pytest.approx(np.mean(row["values"])) for row in rows)
    assert len((tmp_path / "table.csv").read_text().splitlines()) == 8

    shutil.rmtree(next(tmp_path.glob("train-*")))
    _, table, progress = cli(*arguments)
    assert progress.count("Training") == 1 and f"{rows[0]['mean']:.1%}" in table
    assert "give seeds as `seeds`" in cli(*arguments, "seed=1")[2]
    assert "has a setting 'speed'" in cli(*arguments, "speed=1")[2]
