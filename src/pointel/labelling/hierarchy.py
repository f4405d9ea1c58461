"""Ward's hierarchical clustering, and the typical members of its clusters."""

from bisect import bisect_left

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist

_GAP = 0.9  # times the fifth root of the shapes' number: a merge this high joins two kinds
_SPARE = 0.15  # clusters to choose among for each label, beyond those that are needed


class Hierarchy:
    """Of unit vectors [n, D]. A clustering is int64 [n], numbered from 0."""

    def __init__(self, points: np.ndarray) -> None:
        self.points = points
        self._merges = linkage(pdist(points), "ward") if len(points) > 1 else np.empty((0, 4))

    def cut(self, count: int) -> np.ndarray:
        if count >= len(self.points):
            return np.arange(len(self.points))
        # By the merges' order and not their heights, of which copies make many equal.
        order = np.arange(len(self._merges), dtype=float)
        return fcluster(self._merges, count, "maxclust_monocrit", monocrit=order).astype(int) - 1

    def natural_count(self) -> int:
        return 1 + int((self._merges[:, 2] > _GAP * len(self.points) ** 0.2).sum())

    def typicality(self, clusters: np.ndarray) -> np.ndarray:
        """[n], the cosine of each point with its cluster's mean."""
        means = np.zeros((clusters.max() + 1, self.points.shape[1]))
        np.add.at(means, clusters, self.points)
        means /= np.linalg.norm(means, axis=1, keepdims=True).clip(1e-12)
        return np.einsum("ij,ij->i", self.points, means[clusters])

    def worth_labelling(self, count: int, is_known: np.ndarray, doubt: np.ndarray) -> np.ndarray:
        """The most typical members of clusters that have no label, the most doubtful first.

        This is TypiClust (Hacohen et al., 2022), with clusters ranked by their summed doubt.

        Args:
            is_known: bool [n], the shapes that have a label.
            doubt: [n], in 0 to 1. Where it is even, the largest clusters come first.
        """
        spare = int(_SPARE * (count + is_known.sum())) if np.ptp(doubt[~is_known]) else 0

        def unlabelled(clusters: np.ndarray) -> np.ndarray:
            return np.setdiff1d(clusters, clusters[is_known])

        counts = range(1, len(self.points))
        fewest = 1 + bisect_left(counts, count + spare, key=lambda k: len(unlabelled(self.cut(k))))
        free = unlabelled(clusters := self.cut(fewest))
        best = free[(-np.bincount(clusters, doubt**2)[free]).argsort(stable=True)[:count]]
        order = np.lexsort((-self.typicality(clusters), clusters))
        return order[clusters[order].searchsorted(best)]
