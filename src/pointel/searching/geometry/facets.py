"""Estimate how far a mesh's flat facets lie from the curved surface that they stand for.

A cylinder with 24 sides is 0.4% of its diameter away from the true one, which is more than lies
between some sizes of a part. So that much is allowed for where a mesh is curved, and only there.
"""

import numpy as np

from pointel.utils.arrays import components

CREASE = np.radians(33)  # a sharper edge is part of the design
_FLAT = np.radians(0.3)


def facet_errors(
    keys: np.ndarray, edges: np.ndarray, normals: np.ndarray, areas: np.ndarray
) -> np.ndarray:
    """The sagitta of the arc that each triangle's facet, or one beside it, is a chord of.

    A facet is a patch of coplanar triangles, so subdividing a mesh does not change the result.

    Args:
        keys: uint64 [F, 3], equal for corners that coincide.
        edges: [F, 3], the length from each corner to the next.
        normals: [F, 3], of unit length and either sign.
        areas: [F].

    Returns:
        [F], in the units of `edges`.
    """
    edge_keys = (keys + keys[:, [1, 2, 0]]).ravel()
    order = edge_keys.argsort()
    shared = np.flatnonzero(edge_keys[order[1:]] == edge_keys[order[:-1]])
    pairs = np.stack([order[shared], order[shared + 1]], 1) // 3
    cosines = np.einsum("ij,ij->i", normals.take(pairs[:, 0], 0), normals.take(pairs[:, 1], 0))
    angles = np.arccos(np.abs(cosines).clip(max=1))
    is_flat = angles < _FLAT
    if not (is_soft := ~is_flat & (angles < CREASE)).any():
        return np.zeros(len(keys))
    facets = components(len(keys), pairs[is_flat])
    sides = facets[pairs[is_soft]]
    borders = np.unique(sides.min(1) * len(keys) + sides.max(1), return_inverse=True)[1]
    border_lengths = np.bincount(borders, edges.ravel()[order[shared[is_soft]]])[borders]
    widths = np.bincount(facets, areas)[sides].min(1) / border_lengths
    own = np.zeros(len(keys))
    np.maximum.at(own, sides.ravel(), np.repeat(widths * angles[is_soft] / 8, 2))
    # The flat end of a cylinder has the same polygon for its rim.
    errors, sides = own.copy(), facets[pairs[~is_flat]]
    np.maximum.at(errors, sides.ravel(), own[sides[:, ::-1].ravel()])
    return errors[facets]
