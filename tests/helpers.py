"""Small data sets and models, and a way to run the command."""

import json
import subprocess
import sys

import numpy as np

# Small enough that a step takes milliseconds.
TOY = {"points": 64, "dim": 16, "heads": 2, "depth": 1, "groups": 8, "neighbours": 8}
KINDS = {"ball": (1, 1, 1), "disc": (1, 1, 0.05), "rod": (0.1, 0.1, 1)}


def cloud(kind="ball", seed=0, count=100):
    return (
        np.random.default_rng([seed, list(KINDS).index(kind)]).normal(size=(count, 3)) * KINDS[kind]
    )


def save(path, points):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, points)
    else:
        np.savetxt(path, points)
    return path


def write_classes(root, each=12, pattern="{kind}/{seed:02}.npy", first=0):
    for kind in KINDS:
        for seed in range(first, first + each):
            save(root / pattern.format(kind=kind, seed=seed), cloud(kind, seed))
    return root


BOXES = {"a": (1, 0.6, 0.45), "b": (1, 0.45, 0.3), "c": (1, 0.8, 0.3), "d": (1, 0.85, 0.65)}


def box(kind="a", seed=0, count=250, tumbled=False):
    """Points on a box whose proportions vary a little about those of its kind."""
    random = np.random.default_rng([seed, list(BOXES).index(kind)])
    points = random.uniform(-1, 1, (count, 3))
    points /= np.abs(points).max(1, keepdims=True)
    points *= BOXES[kind] * random.uniform(0.95, 1.05, 3)
    return points @ np.linalg.qr(random.normal(size=(3, 3)))[0] if tumbled else points


def write_boxes(root, each=5, tumbled=False):
    for kind in BOXES:
        for seed in range(each):
            save(root / kind / f"{seed:02}.npy", box(kind, seed, tumbled=tumbled))
    return root


def flags(**settings):
    pairs = ((f"--{name.replace('_', '-')}", str(value)) for name, value in settings.items())
    return [word for pair in pairs for word in pair]


def command(*arguments, launcher=()):
    if {"train", "pretrain"} & set(arguments[:1]) and "--report" not in arguments:
        arguments = (*arguments, "--no-report")  # as conftest.py does within this process
    return [sys.executable, *launcher, "-m", "pointel", *map(str, arguments)]


def run_command(*arguments, launcher=(), **options):
    words = command(*arguments, launcher=launcher)
    return subprocess.run(words, capture_output=True, text=True, timeout=240, **options)


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def same_weights(a, b):
    first, second = a.network.state_dict(), b.network.state_dict()
    return first.keys() == second.keys() and all(first[k].equal(second[k]) for k in first)
