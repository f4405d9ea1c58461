"""From labelled files to a label on every point."""

import json
from dataclasses import replace
from pathlib import Path

import h5py
import laspy
import numpy as np
import pytest
import torch
import trimesh
from backbones import RESNET, SMALL, VIT
from helpers import TOY, flags, json_lines, save

import pointel
from pointel import PointelError, io
from pointel.config import Labelling, Parts, Preparation
from pointel.data.parts import open_labelled
from pointel.data.preprocess import sample
from pointel.tasks.part_metrics import part_scores, tally

TINY = TOY | {"task": "segment", "points": 128, "head_width": 32, "batch_size": 8}
STEM, CAP = 7, 1000


def mushroom(seed, count=300):
    """Points, and the part of each."""
    random = np.random.default_rng(seed)
    is_cap = random.random(count) < 0.6
    stem = random.uniform([-0.1, -0.1, 0], [0.1, 0.1, 0.9], (count, 3))
    cap = random.uniform([-0.6, -0.6, 1], [0.6, 0.6, 1.1], (count, 3))
    return np.where(is_cap[:, None], cap, stem) * random.uniform(0.8, 1.2, 3), np.where(
        is_cap, CAP, STEM
    )


def write_set(folder, count=12, ids=lambda labels: labels, flip=1):
    for seed in range(count):
        points, labels = mushroom(seed + 100 * (flip < 0))
        save(folder / f"{seed:02}.xyz", np.c_[points * flip, ids(labels)])
    return folder


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = write_set(tmp_path_factory.mktemp("mushrooms"))
    (folder / "Part_Names.csv").write_text(f"Our parts\n\nID;Name\n{STEM};stem\n{CAP};=cap\n")
    return folder


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("segmenter")
    pointel.train(data, out, epochs=60, **TINY)
    return out


def test_scores_worked_out_by_hand():
    parts = Parts(ids=(5, 6, 7, 8, 9), categories={"a": (0, 1, 2), "b": (3, 4)})

    def shape(category, truth, places):
        return tally(category, np.array(truth), np.array(places), parts)

    scores = part_scores(
        [
            shape("a", [5, 5, 6, 6], [0, 1, 1, 1]),  # 1/2, 2/3, absent
            shape("a", [5, 5, io.UNLABELLED, 7], [0, 2, 1, -1]),  # 1/2, absent, 0
            shape("b", [8, 9, 9, 42], [3, 4, 3, 4]),  # 1/2, 1/3, and 0 for the unknown part
        ],
        "vwxyz",
    )
    first, second, third = 7 / 12, 1 / 4, 5 / 18
    assert scores["instance_miou"] == pytest.approx((first + second + third) / 3)
    assert scores["class_miou"] == pytest.approx(((first + second) / 2 + third) / 2)
    assert (scores["accuracy"], scores["points"], scores["unknown_points"]) == (6 / 10, 10, 1)
    assert scores["per_part_iou"] == {"v": 2 / 4, "w": 2 / 3, "x": 0, "y": 1 / 2, "z": 1 / 3}


def test_it_learns_the_users_ids_and_names(run, data, cli):
    model, (points, labels) = pointel.load(run), mushroom(99, 5000)
    (prediction,) = model.predict(points)
    assert (
        prediction.parts == {STEM: "stem", CAP: "=cap"} and sum(prediction.counts.values()) == 5000
    )
    assert (prediction.labels == labels).mean() > 0.97 and (prediction.confidence >= 0.5).all()
    (scores,) = json_lines(cli("eval", run, data, "--json")[1])
    assert scores["count"] == 2 and scores["points"] == 600 and scores["instance_miou"] > 0.9
    assert scores.items() >= model.metrics["test"].items()
    assert "stem" in cli("eval", run, data)[1]
    assert "'=cap" in cli("predict", run, data / "00.xyz", "--format", "csv")[1]


def test_labels_do_not_depend_on_order_place_or_units(run):
    model, points = pointel.load(run), mushroom(98, 2000)[0]
    order = np.random.default_rng(0).permutation(2000)
    first, second = model.predict([points, points[order] * 1000 + (5e5, 5e6, 0)])
    assert (first.labels[order] == second.labels).all()


@pytest.mark.parametrize("suffix", ["ply", "csv", "npz"])
def test_the_labelled_file_keeps_every_row(run, suffix, cli, tmp_path):
    points = mushroom(97)[0] + np.array([5e5, 5e6, 0])
    points[3], points[8, 2], points[9] = np.nan, np.inf, points[10]
    np.savez(tmp_path / "scan.npz", points=points, intensity=np.arange(300, dtype=np.uint16))
    out = tmp_path / f"labelled.{suffix}"
    code, text, _ = cli("predict", run, tmp_path / "scan.npz", "--out", out, "--colour", "--json")
    assert code == 0 and json_lines(text)[0]["out"] == str(out)
    shape, (expected,) = pointel.read(out), pointel.predict(run, points)
    np.testing.assert_array_equal(shape.points, points)
    assert (shape.fields["intensity"] == np.arange(300)).all()
    assert (shape.fields["label"] == expected.labels).all()
    assert expected.labels[[3, 8]].tolist() == [-1, -1] and not expected.confidence[[3, 8]].any()
    assert len(set(zip(shape.fields["red"], shape.fields["label"]))) == 3


def test_laz_keeps_its_coordinates_and_fields(run, tmp_path):
    scan = laspy.create(point_format=1)
    scan.header.scales, scan.header.offsets = [0.001] * 3, [5e5, 5e6, 0]
    scan.xyz = mushroom(96)[0] * 10 + np.array([5e5, 5e6, 0])
    scan.gps_time = np.arange(300) / 7
    scan.write(tmp_path / "scan.laz")
    (prediction,) = pointel.predict(run, tmp_path / "scan.laz", out=tmp_path / "labelled.laz")
    scan, written = (laspy.read(tmp_path / name) for name in ("scan.laz", "labelled.laz"))
    assert all((written[name] == scan[name]).all() for name in ("X", "Y", "Z", "gps_time"))
    assert (written["label"] == prediction.labels).all()


def test_inputs_are_never_overwritten(run, cli, tmp_path):
    np.savez(tmp_path / "a.npz", points=mushroom(1)[0])
    (tmp_path / "link.npz").hardlink_to(tmp_path / "a.npz")
    before = (tmp_path / "a.npz").read_bytes()
    for out in tmp_path / "a.npz", tmp_path / "link.npz", tmp_path:
        code, _, error = cli("predict", run, tmp_path / "a.npz", "--out", out)
        assert code == 1 and "is one of the inputs" in error
    with pytest.raises(PointelError, match="is one of the inputs"):
        pointel.predict(run, pointel.read(tmp_path / "a.npz"), out=tmp_path / "a.npz")
    other = save(tmp_path / "new/a.xyz", mushroom(2)[0])
    assert "is in the way" in cli("predict", run, other, "--out", tmp_path, "--suffix", "npz")[2]
    assert (tmp_path / "a.npz").read_bytes() == before
    assert [cli("predict", run, other, "--out", tmp_path)[0] for _ in range(2)] == [0, 0]


def test_a_folder_of_files(run, cli, tmp_path):
    for name in "a.xyz", "a.npy", "deep/b.npy":
        save(tmp_path / "in" / name, mushroom(1)[0])
    (tmp_path / "in/bad.ply").write_text("ply")
    code, text, _ = cli("predict", run, tmp_path / "in", "--out", tmp_path / "out", "--json")
    assert code == 1 and ["error" in row for row in json_lines(text)] == [False, False, True, False]
    written = {f.relative_to(tmp_path / "out").as_posix() for f in tmp_path.glob("out/**/*.*")}
    assert written == {"a.ply", "a-2.ply", "deep/b.ply"}
    assert (
        "give --out a folder"
        in cli("predict", run, tmp_path / "in", "--out", tmp_path / "x.ply")[2]
    )


def labelled_mesh(on_faces):
    stem, cap = trimesh.creation.box([0.2, 0.2, 0.9]), trimesh.creation.box([1.2, 1.2, 0.1])
    mesh = trimesh.util.concatenate(stem, cap.apply_translation([0, 0, 0.6]))
    shape = io.Shape(np.array(mesh.vertices), np.vstack([[0, 0, 0], mesh.faces]))
    if on_faces:
        return replace(shape, face_fields={"label": np.repeat([99, STEM, CAP], [1, 12, 12])})
    return replace(shape, fields={"label": np.repeat([STEM, CAP], 8)})


@pytest.mark.parametrize("on_faces", [False, True])
def test_a_meshs_samples_take_its_labels(on_faces, run):
    shape = labelled_mesh(on_faces)
    taken = sample(shape, Preparation(points=500), "mesh", io.part_labels(shape, "mesh"))
    assert (taken.ids == np.where(taken.anchors[:, 2] > 0.5, CAP, STEM)).all()
    assert pointel.predict(run, shape)[0].labels.shape == (16,)


def test_unlabelled_points_are_ignored(tmp_path):
    write_set(tmp_path / "data", ids=lambda labels: labels * (np.arange(300) % 3 == 0))
    save(tmp_path / "data/bare.xyz", mushroom(50)[0])
    # One validation shape would pick among the checkpoints by luck.
    settings = TINY | {"unlabelled": 0, "epochs": 100, "val_fraction": 0}
    model = pointel.train(tmp_path / "data", tmp_path / "run", **settings)
    assert model.classes == ["7", "1000"] and model.metrics["test"]["points"] == 200
    assert model.metrics["test"]["accuracy"] > 0.9
    assert all("bare.xyz" not in shapes for shapes in model.splits.values())
    assert model.predict(np.vstack([mushroom(1)[0], [np.nan] * 3]))[0].labels[-1] == 0


def test_a_changed_seg_file_is_noticed(tmp_path):
    for seed in range(6):
        points, labels = mushroom(seed)
        np.savetxt(save(tmp_path / f"data/{seed}.pts", points).with_suffix(".seg"), labels, "%d")
    settings = {"epochs": 1, **TINY}
    assert pointel.train(tmp_path / "data", tmp_path / "run", **settings).classes == ["7", "1000"]
    np.savetxt(tmp_path / "data/5.seg", labels + 1, "%d")
    with pytest.raises(PointelError, match=r"changed: 5\.pts"):
        pointel.train(tmp_path / "data", tmp_path / "run", resume=True, **settings)


def test_categories_condition_and_limit(cli, tmp_path):
    data, run = tmp_path / "data", tmp_path / "run"
    write_set(data / "mushroom"), write_set(data / "pin", ids=lambda labels: -labels, flip=-1)
    assert cli("train", data, "--out", run, *flags(epochs=30, **TINY))[0] == 0
    model, (points, labels) = pointel.load(run), mushroom(95)
    assert (model.predict(points, category="Mushroom")[0].labels == labels).mean() > 0.9
    assert (model.predict(points, category="pin")[0].labels < 0).all()
    assert pointel.evaluate(run, data)["per_category_miou"].keys() == {"mushroom", "pin"}
    for given, cause in ([], "no category is given"), (["--category", "cup"], "unknown category"):
        code, _, error = cli("predict", run, data / "pin/00.xyz", *given)
        assert code == 1 and cause in error and "mushroom, pin" in error
    mixed = pointel.train(data, tmp_path / "mixed", categories=False, epochs=1, **TINY)
    assert len(mixed.classes) == 4 and mixed.predict(points)


@pytest.mark.parametrize(
    ("ids", "settings", "message"),
    [
        (lambda labels: labels * 0 - 1, {}, "has no labelled points"),
        (lambda labels: labels * 0 + 3, {}, "only the part 3"),
        (lambda labels: labels, {"label_field": "part"}, "part"),
        (
            lambda _: np.random.randint(99_999, size=300),
            {"label_field": "column4"},
            "past the limit",
        ),
    ],
)
def test_refusals(ids, settings, message, tmp_path):
    np.random.seed(0)
    with pytest.raises(PointelError, match=message):
        pointel.train(write_set(tmp_path / "data", ids=ids), tmp_path / "run", **TINY | settings)
    assert not (tmp_path / "run").exists()


def test_a_pretrained_run_with_fewer_layers(data, pretrained, tmp_path):
    deeper = pointel.train(
        data, tmp_path / "run", task="segment", init=pretrained, depth=3, epochs=0
    )
    assert deeper.metrics["init"]["new"] == [
        "encoder.transformer.1",
        "encoder.transformer.2",
        "head",
    ]
    before = pointel.load(pretrained).network.encoder.state_dict()
    assert all(deeper.network.encoder.state_dict()[k].equal(v) for k, v in before.items())
    pointel.create("vipformer-small").save(tmp_path / "nine")
    twelve = pointel.train(
        data, tmp_path / "twelve", task="segment", init=tmp_path / "nine", epochs=0
    )
    assert (twelve.config.architecture.depth, twelve.preparation.points) == (12, 2048)


@pytest.mark.parametrize(("name", "pooling"), [(RESNET, "sum"), (RESNET, "max"), (VIT, "mean")])
def test_p2p_learns_parts(name, pooling, data, weights, tmp_path):
    settings = SMALL | {
        "weights": weights(name),
        "pooling": pooling,
        "head_width": 32,
        "epochs": 40,
    }
    model = pointel.train(data, tmp_path, task="segment", model=f"p2p:{name}", **settings)
    assert model.metrics["test"]["accuracy"] > 0.8
    assert pointel.evaluate(tmp_path, data).items() >= model.metrics["test"].items()


def test_p2p_pixel_targets(weights):
    model = pointel.create(f"p2p:{VIT}", "segment", 2, weights=weights(VIT), **SMALL)
    # Two points of one part and one of the other share a place; the rest, far off, have no label.
    points = torch.tensor([[0.0, 0, 1]] * 3 + [[0.0, 0, -1]] * 61)[None]
    labels = torch.tensor([[1.0, 0], [1, 0], [0, 1]] + [[0, 0]] * 61)[None]
    logits, targets = model.network.train().supervised(points, torch.tensor([0]), labels)
    assert logits.shape == targets.shape == (1, 32 * 32, 2)
    torch.testing.assert_close(targets[targets.sum(-1) > 0], torch.tensor([[2 / 3, 1 / 3]] * 9))


def test_shapenetpart_layouts_agree(tmp_path):
    clouds = [mushroom(seed, 64) for seed in range(3)]
    local = [1 + (labels == CAP) for _, labels in clouds]
    for layout in "text", "seg":
        root = tmp_path / layout
        (root / "train_test_split").mkdir(parents=True)
        (root / "synsetoffset2category.txt").write_text("Mug\t03797390\n")
        for seed, split in enumerate(["test", "train", "val"]):
            listed = json.dumps([f"shape_data/03797390/{seed}"])
            (root / f"train_test_split/shuffled_{split}_file_list.json").write_text(listed)
            points = clouds[seed][0]
            if layout == "text":
                save(
                    root / f"03797390/{seed}.txt",
                    np.c_[points, points * 0 + (0, 0, 1), local[seed] + 35],
                )
            else:
                save(root / f"03797390/points/{seed}.pts", points)
                (root / "03797390/points_label").mkdir(exist_ok=True)
                np.savetxt(root / f"03797390/points_label/{seed}.seg", local[seed], "%d")
    (tmp_path / "h5").mkdir()
    (tmp_path / "h5/all_object_categories.txt").write_text("Bag\t02773838\nMug\t03797390\n")
    for seed, split in enumerate(["test", "train", "val"]):
        with h5py.File(tmp_path / f"h5/ply_data_{split}0.h5", "w") as file:
            file["data"], file["label"], file["pid"] = [clouds[seed][0]], [[1]], [local[seed] + 35]
    taken = []
    for layout in "text", "seg", "h5":
        dataset, _ = open_labelled(tmp_path / layout, Preparation(points=64), Labelling(), False)
        assert [(e.label, e.split, e.up) for e in dataset.entries] == [
            ("Mug", s, "y") for s in ("test", "train", "val")
        ]
        taken.append(dataset.cache.take_labelled(np.arange(3)))
    for points, ids in taken:
        assert (
            (points == taken[0][0]).all()
            and (ids == taken[0][1]).all()
            and set(ids.flat) == {36, 37}
        )


def test_real_shapenetpart(real_data, tmp_path):
    text = pointel.train(real_data / "shapenetpart_text", tmp_path / "text", epochs=1, **TINY)
    assert text.config.parts.ids == tuple(range(44, 50))
    assert text.config.parts.categories == {"Skateboard": (0, 1, 2), "Table": (3, 4, 5)}
    cars = pointel.train(real_data / "shapenetpart_cars", tmp_path / "cars", epochs=10, **TINY)
    scores = cars.metrics["test"]
    assert cars.classes == [f"Car {n}" for n in range(1, 5)]
    assert (scores["count"], scores["points"]) == (40, 40 * 2048) and scores["accuracy"] > 0.6


@pytest.mark.parametrize("layout", ["named", "seg"])
def test_a_file_without_the_sets_labels_does_not_offer_another_field(layout, tmp_path):
    (data := tmp_path / "data").mkdir()
    for seed in range(6):
        points, labels = mushroom(seed)
        table, header = np.c_[points, np.arange(300) % 5], "x y z scanner"
        if seed and layout == "named":
            table, header = np.c_[table, labels], header + " label"
        elif seed:
            np.savetxt(data / f"{seed}.seg", labels, "%d")
        np.savetxt(data / f"{seed}.xyz", table, header=header * (layout == "named"), comments="")
    model = pointel.train(data, tmp_path / "run", epochs=1, **TINY)
    assert model.classes == ["7", "1000"] and all("0.xyz" not in s for s in model.splits.values())


@pytest.mark.parametrize("header", ["id,label", "label,name", "Part ID,Part Name"])
def test_site_folders_and_part_name_headers(header, tmp_path):
    for seed in range(10):
        save(tmp_path / f"data/site{seed}/scan.xyz", np.column_stack(mushroom(seed)))
    (tmp_path / "data/part_names.csv").write_text(f"{header}\n{STEM},stem\n")
    (tmp_path / "mine.toml").write_text("batch_size = 4\n[segment]\nbatch_size = 3")
    settings = TOY | {"recipe": tmp_path / "mine.toml", "categories": False, "epochs": 1}
    model = pointel.train(tmp_path / "data", tmp_path / "run", task="segment", **settings)
    assert model.classes == ["stem", "1000"]
    assert model.metrics["shapes"] == {"train": 7, "val": 1, "test": 2}
    assert pointel.train(tmp_path / "data", tmp_path / "run", resume=True, **settings).classes


def test_test_shapes_of_an_unseen_category_are_left_out(tmp_path):
    for first, folder in enumerate(["train/a", "train/b", "test/a", "test/c"]):
        for seed in range(10 * first, 10 * first + 3):
            save(tmp_path / f"data/{folder}/{seed}.xyz", np.column_stack(mushroom(seed)))
    model = pointel.train(tmp_path / "data", tmp_path / "run", epochs=1, **TINY)
    assert (
        model.metrics["test"]["count"] == pointel.evaluate(model, tmp_path / "data")["count"] == 3
    )


def test_a_version_1_run_starts_a_segmenter_of_the_usual_width(data, tmp_path):
    start = Path(__file__).parents[1] / "runs/v1"
    model = pointel.train(data, tmp_path, task="segment", init=start, epochs=0)
    assert model.config.architecture.head_width == 128


def test_confidence_is_calibrated_and_copies_are_scored(data, run):
    model = pointel.load(run)
    assert model.network.sharpness == pytest.approx(model.metrics["chosen"]["sharpness"])
    copies = pointel.evaluate(model, data, perturb=["turned", "tumbled"])["perturbed"]
    assert copies["turned"]["accuracy"] > max(0.8, copies["tumbled"]["accuracy"])
