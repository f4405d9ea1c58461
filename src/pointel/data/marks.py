"""Keep a few marked points among many unlabelled ones, which sampling would otherwise lose."""

import numpy as np

from pointel.data.preprocess import Inliers, labelled_points
from pointel.io import UNLABELLED, PartLabels, Shape

_ENOUGH, _MOST_MARKS = 64, 20_000  # sampled points of a part; marks that are carried over


def with_marks(
    ids: np.ndarray, anchors: np.ndarray, shape: Shape, labels: PartLabels, inliers: Inliers
) -> np.ndarray:
    """The prepared points' ids, where an unlabelled one takes that of a mark that it is nearest to.

    Only parts that the sample has few points of gain any. The arguments are those of `Sample`.
    """
    own = ids[: len(anchors)].copy()
    if UNLABELLED not in own:
        return ids
    parts, counts = np.unique(own, return_counts=True)
    is_wanted = ~np.isin(labels.ids, [UNLABELLED, *parts[counts >= _ENOUGH]])
    if inliers.indices is not None and (inliers.areas is None or labels.on_faces):
        is_wanted &= np.bincount(inliers.indices, minlength=len(is_wanted)) > 0
    if not len(rows := np.flatnonzero(is_wanted)):
        return ids
    from scipy.spatial import cKDTree

    rows = rows[:: len(rows) // _MOST_MARKS + 1]
    places = labelled_points(shape, labels)[rows]
    rows, places = (each[np.isfinite(places).all(1)] for each in (rows, places))
    distances, nearest = cKDTree(anchors).query(places)
    order = distances.argsort(stable=True)
    taken, first = np.unique(nearest[order], return_index=True)
    is_free = own[taken] == UNLABELLED
    own[taken[is_free]] = labels.ids[rows[order[first[is_free]]]]
    return np.resize(own, len(ids))
