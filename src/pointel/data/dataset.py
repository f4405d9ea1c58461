"""A data set, read and checked."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from pointel.config import Labelling, Preparation
from pointel.data import dedup
from pointel.data.cache import Cache
from pointel.data.entry import IN_MEMORY, Entry, Listing
from pointel.data.layouts.detect import list_data
from pointel.data.layouts.numbers import Target
from pointel.data.layouts.table import refuse_measurements
from pointel.errors import PointelError
from pointel.utils.logging import abridged, logger


@dataclass
class Dataset:
    path: Path
    listing: Listing
    cache: Cache
    preparation: Preparation
    labelling: Labelling | None
    category: str | None = None  # of all its shapes, where the user names one
    objects: str | None = None  # the field whose ids are its shapes, if it is made of tiles
    target: Target | None = None  # if its labels are numbers

    @classmethod
    def open(
        cls,
        path: Path,
        preparation: Preparation,
        labelling: Labelling | None = None,
        objects: str | None = None,
        target: Target | None = None,
    ) -> "Dataset":
        """With `labelling`, the part of each point is read too. See `list_data` for the rest."""
        listing = list_data(path, objects, target)
        cache = Cache(path, listing.entries, preparation, labelling)
        return cls(path, listing, cache, preparation, labelling, objects=objects, target=target)

    @classmethod
    def open_checked(
        cls,
        path: Path,
        preparation: Preparation,
        skip_bad: bool,
        labelling: Labelling | None = None,
        objects: str | None = None,
        target: Target | None = None,
    ) -> "Dataset":
        dataset = cls.open(path, preparation, labelling, objects, target)
        # Notes and lists at the top are usual; a file or folder among the classes may be a loss.
        if within := [name for name in dataset.listing.passed_over if "/" in name]:
            logger.info(
                f"Passed over, as they hold no shape that pointel reads: {abridged(within)}"
            )
        refuse_faults(dataset.cache.faults, skip_bad and bool(dataset.entries))
        return dataset

    @property
    def entries(self) -> list[Entry]:
        return self.cache.entries

    @cached_property
    def classes(self) -> list[str]:
        if self.target is not None:
            return []
        names = {entry.label for entry in self.entries if entry.label is not None}
        return sorted(names, key=lambda name: (name.zfill(20) if name.isdecimal() else name, name))

    @cached_property
    def labels(self) -> np.ndarray:
        """Each row's place in `classes`, or -1. In a set of parts, -1 is a shape without any.

        Where the labels are numbers, every shape that has one is of class 0.
        """
        if self.target is not None:
            return np.where(np.isnan(self.values), -1, 0)
        places: dict[str | None, int] = {name: i for i, name in enumerate(self.classes)}
        return np.array([places.get(entry.label, -1) for entry in self.entries], np.int64)

    @cached_property
    def values(self) -> np.ndarray:
        """float64 [rows]: the labels as numbers, with NaN where there is none."""
        return np.array([entry.label or "nan" for entry in self.entries], np.float64)

    @cached_property
    def duplicates(self) -> list[list[int]]:
        """The sets of rows that are copies of one shape. See `dedup`."""
        fingerprints, rows = self.cache.fingerprints, defaultdict(list)
        first = dedup.with_exports(dedup.first_copies(fingerprints), self.entries, fingerprints)
        for row in np.flatnonzero(np.bincount(first)[first] > 1).tolist():
            rows[first[row]].append(row)
        return list(rows.values())

    def duplicates_differing_in(self, field: str) -> list[list[str]]:
        """Names of identical shapes whose `label` or `split` differs."""
        return [
            [self.entries[row].name for row in same]
            for same in self.duplicates
            if len({getattr(self.entries[row], field) for row in same} - {None}) > 1
        ]

    def require_classes(self, least: int = 2) -> None:
        if least > 1 and self.listing.layout in ("table", "memory"):
            refuse_measurements((entry.label for entry in self.entries), self.path)
        if len(self.classes) >= least:
            return
        found = f"only one class, {self.classes[0]!r}" if self.classes else "no labels"
        if self.path == IN_MEMORY:
            raise PointelError(f"data has {found}; give (shapes, labels) with two classes or more")
        if self.objects:
            raise PointelError(f"{self.path}: has {found}; give a table of file, object and label")
        if self.listing.layout == "table" and not self.classes:
            raise PointelError(
                f"{self.path}: has no labels, as its table is not filled in; label some shapes "
                "there, or replace it with the table that the labelling page saved"
            )
        tables = [name for name in self.listing.passed_over if name.lower().endswith(".csv")]
        table = f"give a table of file and label{f', such as {abridged(tables)}' if tables else ''}"
        raise PointelError(
            f"{self.path}: has {found}; put each class's shapes in a folder of its own, or {table}"
        )


def refuse_faults(faults: list[str], skip: bool) -> None:
    """Lists every unreadable file at once; an error unless they are to be skipped."""
    faults = list(dict.fromkeys(faults))
    if not faults:
        return
    listed = f"{len(faults):,} unreadable file{'s' * (len(faults) > 1)}:\n  " + "\n  ".join(faults)
    if not skip:
        raise PointelError(f"{listed}\nMend or remove them, or leave them out with --skip-bad.")
    logger.info(f"Leaving out {listed}")
