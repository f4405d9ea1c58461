"""Absent parts raise mIoU on ShapeNetPart alone."""

import json

import h5py
import numpy as np
import pytest
from helpers import TOY

import pointel
from pointel.config import Parts
from pointel.tasks.part_metrics import part_scores, tally


def test_a_model_with_no_point_right_scores_zero_however_many_parts_there_are():
    parts = Parts(ids=tuple(range(200)))
    scores = part_scores([tally(None, np.arange(9), np.arange(9) + 1, parts)], map(str, parts.ids))
    assert (scores["instance_miou"], scores["miou_convention"]) == (0, "present-parts")


def test_shapenetpart_counts_the_absent_parts_of_the_shapes_own_category():
    parts = Parts(ids=tuple(range(50)))  # as trained with --no-categories
    shape = tally(None, np.array([8, 8, 9, 9]), np.array([8, 9, 9, 9]), parts, range(8, 12))
    scores = part_scores([shape], map(str, parts.ids))
    assert scores["instance_miou"] == pytest.approx((1 / 2 + 2 / 3 + 1 + 1) / 4)
    assert scores["miou_convention"] == "shapenetpart"


def test_the_scored_data_decides_the_convention(tmp_path, cli):
    data, run = tmp_path / "data", tmp_path / "run"
    data.mkdir()
    for seed, (split, count) in enumerate([("train", 6), ("val", 1), ("test", 1)]):
        points = np.random.default_rng(seed).normal(size=(count, 128, 3))
        with h5py.File(data / f"{split}0.h5", "w") as file:
            file.update(data=points, label=[0] * count, pid=8 + (points[..., 1] > 0))
    (data / "all_object_categories.txt").write_text("Car\t02958343\n")
    settings = TOY | {"task": "segment", "points": 128, "head_width": 32, "epochs": 30}
    benchmark = pointel.train(data, run, **settings).metrics["test"]
    assert benchmark["miou_convention"] == "shapenetpart" and len(benchmark["per_part_iou"]) == 2
    assert "ShapeNetPart's convention" in cli("eval", run, data)[1]

    (data / "all_object_categories.txt").write_text("Car\n")  # a user's own set in this layout
    own = pointel.evaluate(run, data)
    assert own["miou_convention"] == "present-parts"
    assert own["instance_miou"] == pytest.approx(np.mean(list(own["per_part_iou"].values())))
    assert benchmark["instance_miou"] == pytest.approx((2 * own["instance_miou"] + 2) / 4)

    metrics = json.loads((run / "metrics.json").read_text())
    del metrics["test"]["miou_convention"]  # as in a run of format 2
    (run / "metrics.json").write_text(json.dumps(metrics))
    assert f"Instance mIoU</span><b>{own['instance_miou']:.1%}" in pointel.report(run).read_text()
