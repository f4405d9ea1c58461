"""Pick points out of batched clouds."""

from torch import Tensor


def index_points(rows: Tensor, index: Tensor) -> Tensor:
    """Each cloud's rows at that cloud's indices.

    Args:
        rows: coordinates or features [B, N, C].
        index: int64 indices [B, ...] below N.

    Returns:
        [B, ..., C].
    """
    flat = index.flatten(1)[..., None].expand(-1, -1, rows.shape[-1])
    return rows.gather(1, flat).unflatten(1, index.shape[1:])
