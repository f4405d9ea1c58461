"""A default training step beside other busy processes, against the same step on one thread.

On an idle machine it is also timed against torch's own waiting, without `runtime/threads.py`.
Give the numbers of busy processes for each CPU: `python -m benchmarks.shared_machine 0 0.5 4`.
"""

import math
import os
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager, nullcontext

import torch
from torch.nn import functional as F

import pointel
from pointel.config import TrainSettings
from pointel.runtime.threads import sharing_cpus
from pointel.training.optim import Optimiser
from pointel.utils.allocator import keeping_freed_memory

# It also ends by itself, should this process be killed.
BUSY = "import os; parent = os.getppid()\nwhile os.getppid() == parent: sum(range(100_000))"


@contextmanager
def busy_processes(count):
    processes = [subprocess.Popen([sys.executable, "-c", BUSY]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def training_step():
    settings = TrainSettings()
    network = pointel.create("vipformer-tiny", classes=10, device="cpu").network.train()
    optimiser = Optimiser(network, settings)
    points = torch.randn(settings.batch_size, settings.points, 3) * 0.3
    targets = torch.randint(10, [settings.batch_size])

    def step():
        F.cross_entropy(network(points), targets).backward()
        optimiser.step(1e-3)

    return step


def step_seconds(step, threads, context, steps):
    torch.set_num_threads(threads)
    with context:
        step()
        began = time.perf_counter()
        for _ in range(steps):
            step()
        return (time.perf_counter() - began) / steps


@keeping_freed_memory
def main(loads=(0, 0.5, 1, 4), rounds=7):
    step, threads = training_step(), torch.get_num_threads()
    for load in loads:
        sides = {"pointel": (threads, sharing_cpus), "one thread": (1, nullcontext())}
        if not load:
            sides["torch's waiting"] = threads, nullcontext()
        with busy_processes(count := math.ceil(load * os.cpu_count())):
            taken = [
                [step_seconds(step, *side, 2 if load else 8) for side in sides.values()]
                for _ in range(rounds)
            ]
        ours, *others = map(statistics.median, zip(*taken))
        ratios = [f"{ours / other:.2f} of {name}" for name, other in zip([*sides][1:], others)]
        print(f"{count} busy processes: {ours * 1000:.0f} ms; {'; '.join(ratios)}", flush=True)
    torch.set_num_threads(threads)


if __name__ == "__main__":
    main([float(load) for load in sys.argv[1:]] or (0, 0.5, 1, 4))
