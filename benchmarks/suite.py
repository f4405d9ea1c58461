"""Accuracy with few labels on several kinds of real data: the defaults beside a random forest.

    python -m benchmarks.suite classes DATA [SET ...]   5 labels a class; the rest is predicted
    python -m benchmarks.suite parts DATA [SET ...]     10 labelled shapes; the rest is predicted

A SET is a folder in DATA. Settings follow as NAME=VALUE, such as model=views. For parts, marks=20
leaves only that many points of each part labelled.
"""

import csv
import os
import shutil
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

import pointel
from benchmarks import classic

CLASS_SETS = "modelnet40", "lidar_objects", "street_objects", "cad_parts", "psb", "shrec11"
PART_SETS = "coseg_vases", "human_body", "psb/airplane", "psb/chair", "psb/fourleg", "psb/hand"
SHOTS, PART_SHOTS, DRAWS = 5, 10, 4


def drawn(files: list[Path], seed: int) -> list[Path]:
    return sorted(files, key=lambda file: zlib.crc32(f"{file.name} {seed}".encode()[::-1]))


def class_files(source: Path, work: Path) -> dict[Path, str]:
    """Each shape with its class, copied to one folder under a name that hides the class."""
    work.mkdir()
    labels: dict[Path, str] = {}
    if (names := source / "shape_names.txt").exists():  # 30 train shapes a class
        classes, counts = names.read_text().split(), np.zeros(40, int)
        for shard in sorted(source.glob("ply_data_train*.h5")):
            with h5py.File(shard) as file:
                for cloud, label in zip(file["data"][:], file["label"][:].ravel()):
                    if counts[label] < 30:
                        counts[label] += 1
                        labels[path := work / f"{len(labels):04}.npy"] = classes[label]
                        np.save(path, cloud[:, [0, 2, 1]].astype(np.float32) * [1, -1, 1])
        return labels
    for file in drawn(sorted(source.glob("*/*.*")), 0):
        labels[shutil.copy(file, work / f"{len(labels):04}{file.suffix}")] = file.parent.name
    return labels


def draws(labels: dict[Path, str]) -> Iterator[tuple[list[Path], list[Path]]]:
    """The labelled files and the rest. At most half of a class is labelled."""
    for seed in range(DRAWS):
        random, known = np.random.default_rng(seed), set()
        for name in sorted(set(labels.values())):
            members = [file for file in labels if labels[file] == name]
            known |= {
                members[i]
                for i in random.permutation(len(members))[: min(SHOTS, len(members) // 2)]
            }
        yield sorted(known), sorted(set(labels) - known)


def write_table(path: Path, labels: dict[Path, str], known: list[Path]) -> Path:
    """Every file has a row, and those that are not known have an empty label."""
    with path.open("w", newline="") as file:
        rows = [(os.path.relpath(f, path.parent), labels[f] if f in known else "") for f in labels]
        csv.writer(file).writerows([("file", "label"), *rows])
    return path


def unit_cloud(file: Path) -> np.ndarray:
    """Up to 1,024 points of a file, for the forest, without pointel's preparation."""
    shape, random = pointel.read(file), np.random.default_rng(0)
    if shape.faces is None:
        points = random.permutation(shape.points)[:1024]
    else:
        a, b, c = shape.points[shape.faces.T]
        areas = np.linalg.norm(np.cross(b - a, c - a), axis=1)
        corners = shape.points[shape.faces[random.choice(len(areas), 1024, p=areas / areas.sum())]]
        points = np.einsum("nk,nkc->nc", random.dirichlet([1, 1, 1], 1024), corners)
    return in_unit_ball(points)


def in_unit_ball(points: np.ndarray) -> np.ndarray:
    points = points - points.mean(0)
    return points / np.linalg.norm(points, axis=1).max()


def score_classes(source: Path, work: Path, **settings: object) -> dict[str, float]:
    """Accuracy in percent, and the seconds that training and predicting take in the first draw."""
    labels = class_files(source, work / "shapes")
    start = time.perf_counter()
    described = {f: np.concatenate(classic.shape_descriptor(unit_cloud(f))) for f in labels}
    forest_seconds, rows = time.perf_counter() - start, []
    for number, (known, rest) in enumerate(draws(labels)):
        truth = np.array([labels[file] for file in rest])
        trees = classic.forest(np.stack([described[f] for f in known]), [labels[f] for f in known])
        table, start = write_table(work / "labels.csv", labels, known), time.perf_counter()
        model = pointel.train(table, out=work / f"run{number}", report=False, **settings)
        ours = [prediction.label for prediction in model.predict(rest)]
        seconds = time.perf_counter() - start
        theirs = trees.predict(np.stack([described[file] for file in rest]))
        rows.append((100 * np.mean(ours == truth), 100 * np.mean(theirs == truth), seconds))
    ours, theirs, _ = np.mean(rows, 0)
    return {
        "pointel": ours,
        "forest": theirs,
        "seconds": rows[0][2],
        "forest seconds": forest_seconds,
    }


def mean_iou(predicted: np.ndarray, truth: np.ndarray) -> float:
    """Over the parts that occur in either."""
    pairs = [(predicted == part, truth == part) for part in np.union1d(predicted, truth)]
    return 100 * np.mean([(a & b).sum() / (a | b).sum() for a, b in pairs])


def marked(labels: np.ndarray, count: int) -> np.ndarray:
    """The labels of `count` random points of each part, and -1 for the rest."""
    order, kept = np.random.default_rng(0).permutation(len(labels)), np.full(len(labels), -1)
    for part in np.unique(labels):
        kept[order[labels[order] == part][:count]] = part
    return kept


def score_parts(source: Path, work: Path, marks: str = "", **settings: object) -> dict[str, float]:
    """Mean IoU in percent, over the test shapes."""
    has_split = (source / "train").exists()
    files = drawn(sorted((source / "train" if has_split else source).glob("*.ply")), 0)
    known = files[:PART_SHOTS]
    rest = sorted((source / "test").glob("*.ply")) if has_split else files[PART_SHOTS:]
    shapes = {file: pointel.read(file) for file in known + rest}
    truth = {file: shape.fields["label"] for file, shape in shapes.items()}
    described = {f: classic.point_descriptors(in_unit_ball(s.points)) for f, s in shapes.items()}
    trees = classic.forest(
        *(np.concatenate([of[f] for f in known]) for of in (described, truth)), 40
    )
    (work / "shapes").mkdir()
    for file in known:
        if marks:
            labels = marked(truth[file], int(marks))
            np.savez(work / "shapes" / file.stem, points=shapes[file].points, label=labels)
        else:
            shutil.copy(file, work / "shapes")
    start = time.perf_counter()
    model = pointel.train(
        work / "shapes", out=work / "run", task="segment", report=False, **settings
    )
    ours = model.predict([shapes[file].points for file in rest])
    seconds = time.perf_counter() - start
    return {
        "pointel": np.mean([mean_iou(p.labels, truth[file]) for p, file in zip(ours, rest)]),
        "forest": np.mean([mean_iou(trees.predict(described[f]), truth[f]) for f in rest]),
        "seconds": seconds,
    }


def main(kind: str, data: str, *words: str) -> None:
    score, usual = {"classes": (score_classes, CLASS_SETS), "parts": (score_parts, PART_SETS)}[kind]
    settings, table = dict(word.split("=") for word in words if "=" in word), []
    for name in [word for word in words if "=" not in word] or usual:
        with tempfile.TemporaryDirectory() as work:
            table.append(score(Path(data, name), Path(work), **settings))
        print(
            name, *(f"{key} {value:.1f}" for key, value in table[-1].items()), sep="; ", flush=True
        )
    print(
        "mean", *(f"{key} {np.mean([row[key] for row in table]):.1f}" for key in table[0]), sep="; "
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
