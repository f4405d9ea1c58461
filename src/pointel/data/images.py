"""The pictures that come with a data set's shapes. They are decoded as they are needed."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from pointel.config import PretrainSettings
from pointel.data.cache import file_stamp, text_digest
from pointel.data.cache_folder import CacheFolder
from pointel.data.dataset import Dataset, refuse_faults
from pointel.errors import PointelError
from pointel.io import read_image
from pointel.utils.fs import write_text
from pointel.utils.logging import logger


class Pictures:
    def __init__(self, dataset: Dataset, size: int, settings: PretrainSettings) -> None:
        self.size = size
        self._started: dict[str, Future[np.ndarray]] = {}
        faults = _faults(dataset) if settings.pictures else {}
        refuse_faults(list(faults.values()), settings.skip_bad)
        self.of_row = [
            [path for path in entry.pictures if settings.pictures and path not in faults]
            for entry in dataset.entries
        ]
        if paired := sum(map(bool, self.of_row)):
            logger.info(
                f"{paired:,} of {len(self.of_row):,} shapes have pictures; any others are rendered"
            )

    def draw(self, rows: np.ndarray, random: np.random.Generator) -> tuple[list[int], np.ndarray]:
        """The places in `rows` that have pictures, and one for each: uint8 [n, size, size, 3]."""
        places = [place for place, row in enumerate(rows) if self.of_row[row]]
        if not places:
            return [], np.empty((0, self.size, self.size, 3), np.uint8)
        return places, np.stack([picture.result() for picture in self.start(rows, random)])

    def start(self, rows: np.ndarray, random: np.random.Generator) -> list[Future[np.ndarray]]:
        """Begin to decode what `draw` will, if it is next given these rows and a like generator."""
        options = [self.of_row[row] for row in rows if self.of_row[row]]
        paths = [choice[random.integers(len(choice))] for choice in options]
        pool = ThreadPoolExecutor()
        self._started = {
            path: self._started.get(path) or pool.submit(read_image, path, self.size)
            for path in paths
        }
        pool.shutdown(wait=False)
        return [self._started[path] for path in paths]


def _faults(dataset: Dataset) -> dict[str, str]:
    """Decodes every picture once; a set that was whole is not decoded again until it changes."""
    paths = [path for entry in dataset.entries for path in entry.pictures]
    if not paths:
        return {}
    stamp = str(text_digest(str([(path, file_stamp(path)) for path in paths])))
    with CacheFolder(f"{dataset.path.resolve()} pictures").locked() as folder:
        checked = folder / "checked"
        if checked.is_file() and checked.read_bytes() == stamp.encode():
            return {}
        with ThreadPoolExecutor() as pool:
            found = pool.map(_faults_among, (entry.pictures for entry in dataset.entries))
            faults = {path: fault for some in found for path, fault in some.items()}
        if not faults:
            write_text(checked, stamp)
    return faults


def _faults_among(paths: Sequence[str]) -> dict[str, str]:
    faults = {}
    for path in paths:
        try:
            read_image(path, 16)
        except PointelError as error:
            faults[path] = str(error)
    return faults
