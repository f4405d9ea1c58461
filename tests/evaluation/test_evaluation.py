import shutil

import numpy as np
import pytest
from helpers import cloud, save, write_classes

import pointel
from pointel import PointelError
from pointel.config import EvalSettings, Preparation
from pointel.data.cache import Cache
from pointel.data.dataset import Dataset
from pointel.data.splits import make_splits
from pointel.evaluation.protocols import draw_episodes
from pointel.tasks.metrics import class_scores


def test_scores_worked_out_by_hand():
    assert class_scores(np.array([0, 0, 0, 0, 2]), np.array([0, 1, 2, 2, 2]), "abc") == {
        "count": 5,
        "accuracy": 0.4,
        "mean_class_accuracy": 0.625,
        "per_class_accuracy": {"a": 0.25, "c": 1},
        "classes": ["a", "b", "c"],
        "confusion": [[1, 1, 2], [0, 0, 0], [0, 0, 1]],
    }


def test_the_set_aside_shapes_are_found_in_moved_and_grown_data(trained, shapes, tmp_path):
    moved = write_classes(shutil.copytree(shapes, tmp_path / "moved"), 5, first=40)
    for protocol in "test", "linear":
        scores = pointel.eval(trained, moved, protocol=protocol)
        assert (scores["count"], scores["seen_in_training"]) == (6, 0)


def test_the_set_aside_shapes_are_found_under_another_up(trained, shapes):
    assert pointel.eval(trained, shapes, up="y")["count"] == 6


def test_shapes_that_were_only_pretrained_on_are_scored_and_counted(pretrained, tmp_path):
    renamed = write_classes(tmp_path, 12, "{kind}/renamed {seed}.npy")
    scores = pointel.eval(pretrained, renamed, protocol="linear")
    assert scores["count"] == 6 and scores["seen_in_training"] > 0


def test_what_the_initial_run_learned_from_is_not_tested_on(trained, tmp_path):
    data = write_classes(tmp_path / "data", 24, "{kind}/renamed {seed}.npy")
    model = pointel.train(data, tmp_path / "run", init=trained, epochs=1)
    earlier = pointel.load(trained).splits
    learned = {shape.digest for split in ("train", "val") for shape in earlier[split].values()}
    assert not learned & {shape.digest for shape in model.splits["test"].values()}
    assert 0 < pointel.eval(tmp_path / "run", data)["count"] == model.metrics["test"]["count"] < 15


def test_other_data_is_scored_whole_by_class_name(trained, tmp_path):
    for seed in range(5):
        save(tmp_path / f"rod/{seed}.npy", cloud("rod", 50 + seed))
    assert pointel.eval(trained, tmp_path)["confusion"] == [[0, 0, 0], [0, 0, 0], [0, 0, 5]]
    save(tmp_path / "cube/0.npy", cloud())
    save(tmp_path / "cube/1.npy", cloud(seed=80))
    with pytest.raises(PointelError, match="does not know: cube"):
        pointel.eval(trained, tmp_path)


def test_other_shapes_under_the_same_names_are_other_data(trained, shapes, tmp_path):
    for seed, file in enumerate(shapes.rglob("*.npy")):
        save(tmp_path / file.relative_to(shapes), cloud(file.parent.name, 100 + seed))
    assert pointel.eval(trained, tmp_path)["count"] == 36


def test_shapes_that_were_trained_on_are_not_scored(trained, shapes, tmp_path):
    renamed = write_classes(tmp_path, 12, "{kind}/renamed {seed}.npy")
    assert pointel.eval(trained, renamed)["count"] == 6


def test_a_pretrained_run_is_scored_by_probes(pretrained, shapes):
    assert pointel.eval(pretrained, shapes, protocol="linear")["accuracy"] > 0.8
    with pytest.raises(PointelError, match='protocol="linear"'):
        pointel.eval(pretrained, shapes)


def test_few_shot_is_seeded_and_embeds_each_shape_once(pretrained, shapes, monkeypatch):
    taken, take = [], Cache.take
    monkeypatch.setattr(Cache, "take", lambda self, rows: taken.extend(rows) or take(self, rows))
    settings = {"protocol": "few-shot", "ways": 2, "shots": 3, "runs": 20}
    scores = pointel.eval(pretrained, shapes, **settings)
    assert len(taken) == len(set(taken))
    assert scores == pointel.eval(pretrained, shapes, **settings)
    each = scores["accuracies"]
    assert (len(each), scores["accuracy"], scores["std"]) == (20, np.mean(each), np.std(each))
    with pytest.raises(PointelError, match="only 3 classes"):
        pointel.eval(pretrained, shapes, protocol="few-shot")


def test_episodes_draw_support_from_train_and_twenty_queries_from_test(tmp_path):
    dataset = Dataset.open(write_classes(tmp_path, 60), Preparation(points=16))
    train, _, test = make_splits(dataset, 0, 0.5)
    first, second = (
        draw_episodes(dataset, train, test, EvalSettings(ways=2, shots=4, seed=seed))
        for seed in (0, 1)
    )
    assert not np.array_equal(first[0].support, second[0].support)
    for support, queries in first:
        assert set(support) <= set(train) and set(queries) <= set(test)
        counts = [
            np.bincount(dataset.labels[np.unique(rows)], minlength=3) for rows in (support, queries)
        ]
        assert sorted(counts[0]) == [0, 4, 4] and np.array_equal(counts[1], counts[0] * 5)
