"""The labelling loop on the suite's sets: `python -m benchmarks.loop MEASURES DATA [SET ...]`.

MEASURES are any of these, joined by commas:

suggest    accuracy from three labels a class in all: picked at random, in one round, or in two
cluster    NMI with the classes, given their number and not
unknown    one class is left out of training, in up to four draws; and junk
estimate   the cross-validated accuracy beside that on the rest, in eight draws
suspects   a tenth of ten labels a class is changed
"""

import logging
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import normalized_mutual_info_score, roc_auc_score

import pointel
from benchmarks.suite import CLASS_SETS, SHOTS, class_files, write_table
from pointel.models.builtin.encoder import Builtin

OTHER_DOMAIN = {"lidar_objects": "cad_parts", "street_objects": "cad_parts"}  # else LiDAR objects


def embed_each_shape_once():
    """Hundreds of runs look at the same shapes. This changes no result."""
    compute, known = Builtin.features, {}

    def features(encoder, inputs):
        keys = [(encoder.num_features, hash(each.numpy().tobytes())) for each in inputs]
        if new := [at for at, key in enumerate(keys) if key not in known]:
            known.update(zip((keys[at] for at in new), compute(encoder, inputs[new])))
        return torch.stack([known[key] for key in keys])

    Builtin.features = features


class Library:
    """A set's shapes, under names that hide their classes."""

    def __init__(self, data, name, work):
        self.data, self.name, self.work = data, name, work
        self.labels = class_files(data / name, work / "shapes")
        self.classes, self.files = sorted(set(self.labels.values())), sorted(self.labels)
        self.shape = cache(pointel.read)

    def table(self, known, labels=None):
        return write_table(self.work / "labels.csv", labels or self.labels, set(known))

    def train(self, known, labels=None):
        table = self.table(known, labels)
        return pointel.train(table, self.work / "run", report=False, overwrite=True)

    def rest(self, known):
        return sorted(set(self.files) - set(known))

    def accuracy(self, model, known):
        predictions = model.predict([self.shape(file) for file in self.rest(known)])
        return np.mean([p.label == self.labels[f] for p, f in zip(predictions, self.rest(known))])

    def draw(self, seed, shots=SHOTS, without=None):
        random, known = np.random.default_rng(seed), []
        for name in self.classes:
            members = [file for file in self.files if self.labels[file] == name != without]
            known += random.permutation(members)[: min(shots, len(members) // 2)].tolist()
        return known

    def suggested(self, known, count):
        picks = pointel.suggest(self.table(known), count)
        return known + [Path(pick["file"]) for pick in picks]


def suggest(library):
    count = 3 * len(library.classes)

    def score(known):
        return 100 * library.accuracy(library.train(known), known)

    random = (np.random.default_rng(seed).permutation(library.files)[:count] for seed in range(3))
    first = library.suggested([], count * 2 // 3)
    return {
        "random": np.mean([score(known.tolist()) for known in random]),
        "one round": score(library.suggested([], count)),
        "two rounds": score(library.suggested(first, count - len(first))),
    }


def cluster(library):
    truth, results = [library.labels[file] for file in library.files], {}
    for title, count in ("NMI", len(library.classes)), ("NMI without the count", None):
        found = [row["cluster"] for row in pointel.cluster(library.table([]), count)]
        results[title] = 100 * normalized_mutual_info_score(truth, found)
    return results | {"count found": max(found), "classes": len(library.classes)}


def junk(data):
    """Noise, handfuls of points, scribbles, and a forest tile, whole and in quarters."""
    random, tile = (
        np.random.default_rng(1),
        pointel.read(next((data / "tiles").glob("*.la?"))).points,
    )
    sizes = [100, 500, 2000, 20_000]
    clouds = [random.normal(size=(n, 3)) * random.uniform(0.5, 1, 3) for n in sizes]
    clouds += [random.uniform(size=(n, 3)) * random.uniform(0.4, 1, 3) for n in sizes]
    clouds += [random.normal(size=(n, 3)) for n in (4, 8, 12, 20)]
    clouds += [random.normal(size=(n, 3)).cumsum(0) for n in sizes[1:]]
    quarter = (tile[:, :2] > tile[:, :2].mean(0)) @ [1, 2]
    return [*clouds, tile, *(tile[quarter == each] for each in range(4))]


def unknown(library):
    rows, clouds = [], junk(library.data)
    others = sorted((library.data / OTHER_DOMAIN.get(library.name, "lidar_objects")).glob("*/*"))
    for seed, name in enumerate(np.random.default_rng(0).permutation(library.classes)[:4]):
        model = library.train(known := library.draw(seed, without=name))
        predictions = model.predict([library.shape(file) for file in library.rest(known)])
        is_new = np.array([library.labels[file] == name for file in library.rest(known)])
        marked = np.array([each.unknown for each in predictions])
        rows.append(
            {
                "AUROC": roc_auc_score(is_new, [each.novelty for each in predictions]),
                "known marked": marked[~is_new].mean(),
                "junk marked": np.mean([each.unknown for each in model.predict(clouds)]),
                "other domain marked": np.mean([p.unknown for p in model.predict(others[::5])]),
            }
        )
    return {key: 100 * np.mean([row[key] for row in rows]) for key in rows[0]}


def estimate(library):
    gaps, is_held = [], []
    for seed in range(8):
        model = library.train(known := library.draw(seed))
        scores, accuracy = model.metrics["test"], library.accuracy(model, known)
        gaps.append(scores["accuracy"] - accuracy)
        is_held.append(scores["interval"][0] <= accuracy <= scores["interval"][1])
    return {
        "gap": 100 * np.abs(gaps).mean(),
        "bias": 100 * np.mean(gaps),
        "interval holds": 100 * np.mean(is_held),
    }


def suspects(library):
    known, random = library.draw(0, 10), np.random.default_rng(0)
    wrong = set(random.permutation(known)[: len(known) // 10].tolist())
    changed = {
        f: random.choice([c for c in library.classes if c != library.labels[f]])
        for f in sorted(wrong)
    }
    library.train(known, library.labels | changed)
    lines = (library.work / "run/suspect-labels.csv").read_text().splitlines()[1:]
    listed = {Path(line.partition(",")[0]) for line in lines}
    hits = 100 * len(listed & wrong)
    return {"wrong ones listed": hits / len(wrong), "listed ones wrong": hits / len(listed)}


def main(measures, data, *names):
    logging.getLogger("pointel").setLevel(logging.WARNING)
    embed_each_shape_once()
    table = {measure: [] for measure in measures.split(",")}
    for name in names or CLASS_SETS:
        with tempfile.TemporaryDirectory() as work:
            library = Library(Path(data), name, Path(work))
            for measure, rows in table.items():
                rows.append(globals()[measure](library))
                print(name, *(f"{k} {v:.1f}" for k, v in rows[-1].items()), sep="; ", flush=True)
    for rows in table.values():
        print("mean", *(f"{k} {np.mean([row[k] for row in rows]):.1f}" for k in rows[0]), sep="; ")


if __name__ == "__main__":
    main(*sys.argv[1:])
