"""The paper-size segmenter against the baseline, and labelling a large LAZ file."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import laspy
import numpy as np
import torch
from torch.nn import functional as F

import pointel
from benchmarks import plain
from benchmarks.timing import autocast, every_side, in_turns, peak_megabytes, report, stepping
from benchmarks.vipformer import clouds

BATCH, POINTS = 4, 2048
CATEGORIES = {str(category): range(50) for category in range(16)}


def ours(**settings):
    return pointel.create(
        "vipformer-base", "segment", 50, categories=CATEGORIES, device="cpu", **settings
    )


def inference(side, **settings):
    points = clouds(BATCH, POINTS)
    if side == "pointel":
        model = ours(**settings)
        return lambda: model.predict(points.numpy(), category="3")
    network, category = plain.PartSegmenter().eval(), torch.full((BATCH,), 3)
    return torch.no_grad()(autocast(side)(lambda: network(points, category)))


def training(side, **settings):
    points, category = clouds(BATCH, POINTS), torch.randint(16, (BATCH,))
    labels = torch.randint(50, (BATCH * POINTS,))
    network = ours(**settings).network if side == "pointel" else plain.PartSegmenter()

    def loss():
        return F.cross_entropy(network(points, category).flatten(0, 1), labels)

    return stepping(network, autocast(side)(loss))


def write_scan(path, count):
    """Rolling ground with trees, in scan lines, with the fields that an aerial scan has."""
    random, along = np.random.default_rng(0), np.linspace(0, 1, count)
    x, y = 400 * along, 300 * np.abs(along * count**0.5 % 2 - 1)
    trees = (np.sin(x / 5) * np.sin(y / 6) > 0.5) * random.uniform(0, 15, count)
    header = laspy.LasHeader(point_format=6, version="1.4")
    header.scales, header.offsets = np.full(3, 0.001), np.array([5e5, 5e6, 0])
    scan = laspy.LasData(header)
    scan.xyz = np.c_[x + 5e5, y + 5e6, 6 * np.sin(x / 40) + trees] + random.normal(
        0, 0.02, (count, 3)
    )
    scan.intensity, scan.gps_time = random.integers(2000, size=count), 60 * along
    scan.write(path)


def labelling(folder):
    model = pointel.load(folder / "run", device="cpu")
    return lambda: pointel.predict(model, folder / "scan.laz", out=folder / "labelled.laz")


def large_files(folder):
    pointel.create("vipformer-tiny", "segment", 4).save(folder / "run")
    for count in 500_000, 5_000_000:
        write_scan(scan := folder / "scan.laz", count)
        calls = {
            "pointel": labelling(folder),
            "laspy's read and write": lambda scan=scan: laspy.read(scan).write(folder / "copy.laz"),
        }
        report(f"labelling {count:,} points", in_turns(calls, 1))
        words = ["predict", folder / "run", scan, "--out", folder / "labelled.laz"]
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "pointel", *words], check=True, capture_output=True)
        seconds, peak = time.perf_counter() - began, peak_megabytes(labelling, folder)
        print(f"  the command takes {seconds:.1f} s; peak memory {peak:,.0f} MB", flush=True)


def main():
    for work in inference, training:
        calls = every_side(work)
        report(f"segmenter, {work.__name__}", in_turns(calls, BATCH))
    with tempfile.TemporaryDirectory() as folder:
        large_files(Path(folder))
