"""From users' part ids to places, and to the colours that files and reports show."""

import colorsys
from collections.abc import Sequence

import numpy as np

UNLABELLED_COLOUR = (160, 160, 160)
# Okabe and Ito's, which colour-blind readers can tell apart.
_FIRST = "0072b2", "e69f00", "009e73", "cc79a7", "56b4e9", "d55e00", "f0e442"


def palette(count: int) -> list[tuple[int, ...]]:
    colours = [tuple(bytes.fromhex(colour)) for colour in _FIRST[:count]]
    for place in range(len(colours), count):
        colour = colorsys.hsv_to_rgb(
            place * 0.618034 % 1, 0.5 + place % 2 * 0.35, 0.9 - place % 3 * 0.18
        )
        colours.append(tuple(round(255 * value) for value in colour))
    return colours


def part_colours(labels: np.ndarray, ids: Sequence[int]) -> np.ndarray:
    """uint8 [N, 3]. A label that is not among `ids` is grey."""
    table = np.array([*palette(len(ids)), UNLABELLED_COLOUR], np.uint8)
    return table[indices_of(labels, np.array(ids))]


def indices_of(ids: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Each id's place in `known`, or -1."""
    order = known.argsort()
    places = order[known.searchsorted(ids, sorter=order).clip(max=len(known) - 1)]
    return np.where(known[places] == ids, places, -1)
