"""How a ratio is measured: one process, in turns, the median of five after a warm-up."""

import multiprocessing
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

from pointel.models.base import fastest_precision


def in_turns(calls, shapes, pause=0, rounds=5):
    """Each named call's milliseconds a shape."""
    times = {name: [] for name in calls}
    for _ in range(1 + rounds):
        for name, call in calls.items():
            if pause:
                time.sleep(pause)
                call()  # wakes its threads
            began = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - began)
    return {name: statistics.median(taken[1:]) * 1000 / shapes for name, taken in times.items()}


def peak_megabytes(make_call, *arguments):
    """The peak resident memory of a new process that makes the call and runs it twice."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_peak, make_call, *arguments).result()


def _peak(make_call, *arguments):
    call = make_call(*arguments)
    call()
    call()
    status = Path("/proc/self/status")
    if status.exists():  # Linux's ru_maxrss starts at the parent's
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024**2


def report(work, times):
    """One line: pointel's time, then each other's, with how many times slower it is."""
    ours = times["pointel"]
    others = (
        f"{k} {_short(v)} ({v / ours:.{2 if v < 3 * ours else 1}f}x)"
        for k, v in times.items()
        if k != "pointel"
    )
    print(f"{work}: pointel {_short(ours)} ms a shape; {'; '.join(others)}", flush=True)


def stepping(network, loss):
    """Both sides take the same AdamW step."""
    trained = [value for value in network.train().parameters() if value.requires_grad]
    optimiser = torch.optim.AdamW(trained, 1e-4, fused=True)

    def step():
        loss().backward()
        optimiser.step()
        optimiser.zero_grad()

    return step


def autocast(side):
    return torch.autocast("cpu", torch.bfloat16, enabled=side == "baseline under autocast")


def sides():
    return ["pointel", "baseline"] + ["baseline under autocast"] * (
        fastest_precision("cpu") == "bfloat16"
    )


def every_side(work):
    """The call that `work` makes for each side, and for pointel in float32."""
    calls = {side: work(side) for side in sides()}
    return calls | {"pointel in float32": work("pointel", precision="float32")}


def _short(value):
    return f"{value:.3g}" if value < 100 else f"{value:,.0f}"
