"""Read and prepare many shapes in parallel."""

import multiprocessing
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from pointel import io
from pointel.config import Labelling, Preparation
from pointel.data.entry import Entry
from pointel.data.fingerprint import fingerprint, plane_waves
from pointel.data.layouts import hdf5
from pointel.data.marks import with_marks
from pointel.data.objects import read_whole
from pointel.data.preprocess import Inliers, find_inliers, sample
from pointel.errors import PointelError

_ROWS_IN_JOB = 256
_FILES_IN_JOB = 32
_SHAPES_AHEAD = 512
_FILES_FOR_PROCESSES = 2000  # small files hold the GIL, but processes take a second to start
_IDLE_SECONDS = 60  # after which a worker exits, as it must if the run was killed
_ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL", "NUMBA")}

# Measures a Cartesian shape while it is in memory. Worker processes must be able to import it.
Describe = Callable[[io.Shape, Inliers], np.ndarray]


class Prepared(NamedTuple):
    points: np.ndarray
    source_rows: int
    ids: np.ndarray | None
    fields: str  # a line for the field of the ids, and one for each that was passed over
    left_out: tuple[int, int]  # outliers, and withheld points
    radius: float  # in the file's units
    fingerprint: np.ndarray | None = None
    waves: np.ndarray | None = None
    descriptor: np.ndarray | None = None


def prepare_entries(
    entries: Sequence[Entry],
    preparation: Preparation,
    fingerprinted: bool = False,
    labelling: Labelling | None = None,
    describe: Describe | None = None,
) -> Generator[Prepared | PointelError, None, None]:
    """For each entry in turn, its prepared points or what is wrong with it. Close it to stop."""
    if any(entry.object for entry in entries):  # in turn, so that each tile is read once
        for entry in entries:
            yield from _run([entry], preparation, fingerprinted, labelling, describe)
        return
    many = sum(entry.row is None for entry in entries) >= _FILES_FOR_PROCESSES
    jobs = _jobs(entries, _FILES_IN_JOB if many else 1)
    if len(jobs) == 1:
        yield from _run(jobs[0], preparation, fingerprinted, labelling, describe)
        return
    from joblib import cpu_count

    workers = cpu_count()
    run = partial(
        _run,
        preparation=preparation,
        fingerprinted=fingerprinted,
        labelling=labelling,
        describe=describe,
    )
    # A new process would not know a format that the host program has registered.
    processes = (many or len(entries) >= 4 * _FILES_FOR_PROCESSES) and not io.has_added_formats()
    # The workers read on while the caller runs a model, but results do not pile up behind it.
    ahead = max(4 * workers, _SHAPES_AHEAD * len(jobs) // max(1, len(entries)))
    with _pool(workers, processes) as pool:
        waiting = deque(pool.submit(run, job) for job in jobs[:ahead])
        try:
            for number in range(ahead, ahead + len(jobs)):
                results = waiting.popleft().result()
                waiting.extend(pool.submit(run, job) for job in jobs[number : number + 1])
                yield from results
        except GeneratorExit:
            for future in waiting:
                future.cancel()
            raise


@contextmanager
def _pool(workers: int, processes: bool) -> Iterator[Executor]:
    """For this call alone: joblib's own pool is shared with the host program."""
    if workers == 1 or not processes or multiprocessing.parent_process():
        # A worker of another pool has busy siblings, and may have no children if it is a daemon.
        threads = ThreadPoolExecutor(workers)
        try:
            yield threads
        finally:
            threads.shutdown(cancel_futures=True)
    else:
        # Unlike multiprocessing, loky neither forks the host nor runs its main script again.
        from joblib.externals.loky import ProcessPoolExecutor

        pool = ProcessPoolExecutor(workers, timeout=_IDLE_SECONDS, env=_ONE_THREAD)
        try:
            yield pool
        except GeneratorExit:
            pool.shutdown()  # killing workers that have jobs queued would strand loky's feeder
            raise
        except BrokenExecutor:
            raise PointelError(
                "a process that was reading files was killed, perhaps for lack of memory; free "
                "some, or set LOKY_MAX_CPU_COUNT=1 to read one file at a time"
            ) from None
        finally:
            pool.shutdown(kill_workers=True)


def _jobs(entries: Sequence[Entry], files_in_job: int) -> list[list[Entry]]:
    jobs = []
    for block, alike in groupby(
        entries, lambda e: None if e.row is None else (e.path, e.row // _ROWS_IN_JOB)
    ):
        run, size = list(alike), _ROWS_IN_JOB if block else files_in_job
        jobs += [run[start : start + size] for start in range(0, len(run), size)]
    return jobs


def _run(
    job: list[Entry],
    preparation: Preparation,
    fingerprinted: bool,
    labelling: Labelling | None,
    describe: Describe | None,
) -> list[Prepared | PointelError]:
    results: list[Prepared | PointelError] = []
    stored: list[io.Shape] = []
    for at, entry in enumerate(job):
        try:
            if entry.row is not None and not (stored or entry.object):
                stored = hdf5.read_rows(entry.path, [e.row or 0 for e in job])
            shape, labels = read_entry(entry, labelling, stored[at] if stored else None)
            shape = io.to_cartesian(shape, entry.location)
            inliers = find_inliers(shape, entry.location)
            points, anchors, ids = sample(shape, preparation, entry.location, labels, inliers)
            if labels and ids is not None:
                ids = with_marks(ids, anchors, shape, labels, inliers)
            fields = [labels.field, *io.passed_over(shape, labels.field)] if labels else []
            left_out = inliers.outliers, inliers.withheld
            radius = np.linalg.norm(anchors - anchors.mean(0), axis=1).max()
            result = Prepared(points, len(shape.points), ids, "\n".join(fields), left_out, radius)
            if fingerprinted:
                result = result._replace(
                    fingerprint=fingerprint(shape, inliers, preparation),
                    waves=plane_waves(shape, points, preparation),
                )
            if describe:
                result = result._replace(descriptor=describe(shape, inliers))
            results.append(result)
        except PointelError as error:
            results.append(PointelError(str(error)))  # a traceback would keep the file's arrays
    return results


def read_entry(
    entry: Entry, labelling: Labelling | None = None, shape: io.Shape | None = None
) -> tuple[io.Shape, io.PartLabels | None]:
    """The shape and, given `labelling`, its part labels. `shape` spares reading it again."""
    if entry.object:
        shape = entry.object.tiles.open(entry).cut(entry.object.id)
    elif entry.held or shape is None:
        shape = read_whole(entry)
    shape = replace(shape, up=entry.up or shape.up)
    if labelling is None:
        return shape, None
    path = entry.path if entry.row is None and not entry.object else None
    if entry.held:
        labels = entry.held.part_labels(shape, entry.location, labelling.field)
    else:
        labels = io.part_labels(shape, entry.location, path, labelling.field)
    if labels is None:
        return shape, io.PartLabels(np.full(len(shape.points), io.UNLABELLED), False, "")
    missing = (labels.ids == labelling.unlabelled) | (labels.ids == io.UNLABELLED)
    if not labels.on_faces and (withheld := io.withheld(shape)) is not None:
        missing |= withheld
    return shape, labels._replace(
        ids=np.where(missing, io.UNLABELLED, labels.ids + entry.part_offset)
    )
