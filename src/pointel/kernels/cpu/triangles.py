"""The closest point on a mesh, through a bounding volume hierarchy (BVH).

The tree is implicit: node n has the children 2n and 2n + 1, which halve its range of triangles.
"""

import numpy as np

from pointel.kernels.cpu.jit import cached_kernel, inner_kernel

_LEAF = 4
Vector = tuple[float, float, float]


@cached_kernel()
def build(corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each node's range of the triangles [F, 3, 3], and its box as low and high corners."""
    leaves = 1
    while leaves * _LEAF < len(corners):
        leaves *= 2
    ranges, boxes = np.empty((2 * leaves, 2), np.int64), np.empty((2 * leaves, 6))
    ranges[1, 0], ranges[1, 1] = 0, len(corners)
    for node in range(1, leaves):
        start, stop = ranges[node, 0], ranges[node, 1]
        ranges[2 * node, 0], ranges[2 * node + 1, 1] = start, stop
        ranges[2 * node, 1] = ranges[2 * node + 1, 0] = (start + stop) // 2
    for node in range(2 * leaves - 1, 0, -1):
        for axis in range(3):
            low, high = np.inf, -np.inf
            if node >= leaves:
                for face in range(ranges[node, 0], ranges[node, 1]):
                    for corner in range(3):
                        low = min(low, corners[face, corner, axis])
                        high = max(high, corners[face, corner, axis])
            else:
                low = min(boxes[2 * node, axis], boxes[2 * node + 1, axis])
                high = max(boxes[2 * node, axis + 3], boxes[2 * node + 1, axis + 3])
            boxes[node, axis], boxes[node, axis + 3] = low, high
    return ranges, boxes


@cached_kernel()
def query(
    points: np.ndarray,
    facing: np.ndarray,
    min_cosine: float,
    corners: np.ndarray,
    normals: np.ndarray,
    ranges: np.ndarray,
    boxes: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """As `TriangleTree.query`, with faces numbered as in `corners`."""
    offsets, faces = np.empty((len(points), 3)), np.empty(len(points), np.int64)
    nodes, bounds = np.empty(64, np.int64), np.empty(64)
    for row in range(len(points)):
        point = points[row, 0], points[row, 1], points[row, 2]
        wanted = facing[row, 0], facing[row, 1], facing[row, 2]
        best, found, offset = np.inf, -1, (np.inf, np.inf, np.inf)
        nodes[0], bounds[0], size = 1, 0.0, 1
        while size:
            size -= 1
            node = nodes[size]
            if bounds[size] >= best:
                continue
            if 2 * node < len(boxes):
                left, right = _to_box(point, boxes, 2 * node), _to_box(point, boxes, 2 * node + 1)
                nodes[size], bounds[size] = 2 * node + (left <= right), max(left, right)
                nodes[size + 1], bounds[size + 1] = 2 * node + (left > right), min(left, right)
                size += 2
                continue
            for face in range(ranges[node, 0], ranges[node, 1]):
                normal = normals[face, 0], normals[face, 1], normals[face, 2]
                a = _from_corner(point, corners, face, 0)
                if _dot(a, normal) ** 2 >= best or abs(_dot(wanted, normal)) < min_cosine:
                    continue
                b, c = _from_corner(point, corners, face, 1), _from_corner(point, corners, face, 2)
                own = _from_triangle(a, b, c, normal)
                if _dot(own, own) < best:
                    best, found, offset = _dot(own, own), face, own
        offsets[row, 0], offsets[row, 1], offsets[row, 2] = offset
        faces[row] = found
    return offsets, faces


@inner_kernel()
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inner_kernel()
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inner_kernel()
def _to_box(point: Vector, boxes: np.ndarray, node: int) -> float:
    """The squared distance."""
    x = max(boxes[node, 0] - point[0], point[0] - boxes[node, 3], 0.0)
    y = max(boxes[node, 1] - point[1], point[1] - boxes[node, 4], 0.0)
    z = max(boxes[node, 2] - point[2], point[2] - boxes[node, 5], 0.0)
    return x * x + y * y + z * z


@inner_kernel()
def _from_corner(point: Vector, corners: np.ndarray, face: int, corner: int) -> Vector:
    x, y, z = corners[face, corner, 0], corners[face, corner, 1], corners[face, corner, 2]
    return point[0] - x, point[1] - y, point[2] - z


@inner_kernel()
def _from_segment(a: Vector, b: Vector) -> Vector:
    """A point's offset from a segment, given its offsets from the two ends."""
    edge = a[0] - b[0], a[1] - b[1], a[2] - b[2]
    along = min(max(_dot(a, edge) / (_dot(edge, edge) + 1e-300), 0.0), 1.0)
    return a[0] - along * edge[0], a[1] - along * edge[1], a[2] - along * edge[2]


@inner_kernel()
def _from_triangle(a: Vector, b: Vector, c: Vector, normal: Vector) -> Vector:
    """A point's offset from a triangle, given its offsets from the three corners."""
    sides = _dot(_cross(a, b), normal), _dot(_cross(b, c), normal), _dot(_cross(c, a), normal)
    if min(sides[0], sides[1], sides[2]) > 0:
        height = _dot(a, normal)
        return height * normal[0], height * normal[1], height * normal[2]
    best, second, third = _from_segment(a, b), _from_segment(b, c), _from_segment(c, a)
    if _dot(second, second) < _dot(best, best):
        best = second
    return third if _dot(third, third) < _dot(best, best) else best
