"""The share of an epoch of the smallest model that goes on reading and augmenting shapes."""

import cProfile
import pstats
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np

import pointel


def main():
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch, patch.dict("os.environ", POINTEL_CACHE=scratch):
        for file in range(2000):
            folder = Path(scratch, "data", str(file % 10))
            folder.mkdir(parents=True, exist_ok=True)
            np.save(folder / f"{file}.npy", random.random((1024, 3), np.float32))
        settings = {"model": "vipformer-tiny", "epochs": 1, "report": False, "overwrite": True}
        for _ in range(2):  # the first loads the kernels
            with cProfile.Profile() as profile:
                pointel.train(f"{scratch}/data", f"{scratch}/run", **settings)
    found = pstats.Stats(profile).get_stats_profile().func_profiles
    step, batch, augment = (found[name].cumtime for name in ("_step", "batch", "augment_points"))
    print(f"of a step: reading {(batch - augment) / step:.1%}, augmenting {augment / step:.1%}")
