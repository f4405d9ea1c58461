"""`python -m benchmarks.few_labels DATA`: train on ten files of each class, and score the rest."""

import random
import shutil
import sys
import tempfile
from pathlib import Path

import pointel


def main(data):
    for seed in range(3):
        with tempfile.TemporaryDirectory() as scratch:
            known, rest, run = (Path(scratch, name) for name in ("known", "rest", "run"))
            for folder in filter(Path.is_dir, shutil.copytree(data, rest).iterdir()):
                (known / folder.name).mkdir(parents=True)
                for file in random.Random(seed).sample(sorted(folder.iterdir()), 10):
                    file.rename(known / folder.name / file.name)
            scores = pointel.evaluate(pointel.train(known, run, report=False), rest)
        print(f"draw {seed}: {scores['accuracy']:.1%} of {scores['count']:,} shapes", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
