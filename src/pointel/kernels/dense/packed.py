"""Layers for inference on the CPU, with their weights quantised and laid out once."""

import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pointel.kernels import LANES, LENGTH, RELU, RUN_LENGTH, STEP, dispatch
from pointel.kernels.cpu.parallel import on_team
from pointel.kernels.dense import int16

Packed = TypeVar("Packed")

_NO_SHIFTS = np.empty(0, np.float32)
_bits = ContextVar("bits", default=16)
_KNOWN: weakref.WeakKeyDictionary[nn.Module, "_Known"] = weakref.WeakKeyDictionary()


@contextmanager
def in_int8() -> Iterator[None]:
    """As `int16.enabled`, but packed layers that are wide enough take int8."""
    token = _bits.set(8)
    try:
        with int16.enabled():
            yield
    finally:
        _bits.reset(token)


def suits(x: Tensor) -> bool:
    """Whether this call is inference in an integer precision, on the CPU."""
    return (
        int16.suits()
        and x.is_cpu
        and x.dtype == torch.float32
        and not (torch.is_grad_enabled() or torch.jit.is_tracing())
    )


class Linear(NamedTuple):
    """activation(x @ weight.T + bias). Without a bias, it takes the chain's `shifts`."""

    weight: Tensor
    bias: Tensor | None
    activation: int = 0


class Norm(NamedTuple):
    """A LayerNorm, and then an activation."""

    weight: Tensor
    bias: Tensor
    eps: float
    activation: int = 0


class Chain:
    """Layers in a row. Each one's number of outputs is a multiple of `LANES`."""

    def __init__(self, *layers: Linear | Norm) -> None:
        parts: list[Tensor] = []

        def stored(part: Tensor | None) -> int:
            if part is None:
                return -1
            at = sum(map(len, parts))
            parts.append(F.pad(part.flatten(), (0, -part.numel() % LANES)))
            return at

        self.inputs = self.width = layers[0].weight.shape[-1]
        table, is_rectified = [], False
        for layer in layers:
            weight, width, depth = layer.weight, len(layer.weight), layer.weight.shape[-1]
            if width % LANES or depth != self.width:
                raise ValueError(f"a layer from {depth} to {width} values cannot be packed")
            held: tuple[Tensor | None, ...]
            if isinstance(layer, Norm):
                bits = spreads = 0
                held = torch.cat([weight, layer.bias, weight.new_tensor([layer.eps])]), None, None
            else:
                bits = 8 if _bits.get() == 8 and depth % STEP == 0 else 16
                # ViPFormer's ReLUs follow a BatchNorm, so there the transform gains nothing.
                spreads = bits == 8 and not is_rectified
                weight = _hadamard(weight) if spreads else weight.contiguous()
                held = *(_int8_panels if bits == 8 else _int16_panels)(weight), layer.bias
            table.append([depth, width, bits, spreads, layer.activation, *map(stored, held)])
            self.width, is_rectified = width, layer.activation == RELU
        widest = max(max(line[:2]) for line in table)
        weights = torch.cat(parts).numpy()
        self._layout = np.array(table, np.int64), weights, widest + -widest % LANES

    def __call__(
        self,
        x: np.ndarray,
        group: int = 1,
        shifts: np.ndarray = _NO_SHIFTS,
        add_to: np.ndarray | None = None,
    ) -> np.ndarray:
        """Contiguous float32 rows [R x group, C] -> each group's maximum [R, width]."""
        if x.shape[1] != self.inputs:
            raise RuntimeError(f"the layer takes {self.inputs} channels, not {x.shape[1]}")
        out = np.empty((len(x) // group, self.width), np.float32) if add_to is None else add_to
        return self._run(x[:, None, None], 1, 1, shifts.reshape(-1), group, add_to is not None, out)

    def over_windows(self, images: np.ndarray, side: int, stride: int) -> np.ndarray:
        """A convolution of [B, H, W, C], padded with zeros. A row is a window [side, side, C]."""
        if side * side * images.shape[3] != self.inputs:
            raise RuntimeError(f"the layer does not take images of {images.shape[3]} channels")
        size = len(images), *(-(-length // stride) for length in images.shape[1:3])
        out = np.empty((math.prod(size), self.width), np.float32)
        return self._run(images, side, stride, _NO_SHIFTS, 1, False, out).reshape(*size, -1)

    def _run(self, *given: Any) -> np.ndarray:
        out = given[-1]
        on_team(dispatch.module("chain").run, len(out), *self._layout, *given)
        return out


def _int16_panels(weight: Tensor) -> tuple[Tensor, Tensor]:
    weight = F.pad(weight, (0, weight.shape[1] % 2))
    scales = weight.norm(dim=1) / LENGTH + 1e-30
    return _in_panels((weight / scales[:, None]).round_().short()), scales


def _hadamard(weight: Tensor) -> Tensor:
    """The weights that undo the kernel's transform of their inputs."""
    signs = weight.new_ones(1, 1)
    while weight.shape[1] // len(signs) % (4 * LANES) == 0:
        signs = torch.kron(signs, 1 - 2 * torch.eye(4).to(weight))
    if weight.shape[1] // len(signs) % (2 * LANES) == 0:
        signs = torch.kron(signs, weight.new_tensor([[1, 1], [1, -1]]))
    return (signs / len(signs) @ weight.unflatten(1, (len(signs), -1))).flatten(1)


def _int8_panels(weight: Tensor) -> tuple[Tensor, Tensor]:
    """In the form that `kernels/cpu/gemm_int8.py` describes."""
    runs = weight.unflatten(1, (-1, 2, 2, LANES))
    # The instruction saturates unless the two weights of a pair, times 255, fit int16.
    by_pair = runs.abs().sum(3).flatten(1).amax(1) / 127
    scales = by_pair.maximum(runs.flatten(3).norm(dim=3).flatten(1).amax(1) / RUN_LENGTH) + 1e-30
    whole = (runs / scales.view(-1, 1, 1, 1, 1)).round_()
    offsets = (-128 * whole.sum((3, 4))).int().short()  # sums wrap around, so this may too
    words = whole.char().permute(0, 1, 4, 2, 3).flatten(2)
    return _in_panels(torch.cat([offsets.view(torch.int8), words], 2).flatten(1)), scales


def _in_panels(rows: Tensor) -> Tensor:
    """Whole numbers [columns, depth] -> 32-bit words [columns / LANES, words, LANES]."""
    return rows.view(torch.int32).unflatten(0, (-1, LANES)).mT.contiguous().view(torch.float32)


class _Known(NamedTuple):
    places: list[Any]
    tensors: list[Tensor]  # so that the memory behind `spans` stays theirs
    spans: np.ndarray
    sums: bytes
    packed: Any


def remembered(owner: nn.Module, layers: Sequence[nn.Module], pack: Callable[[], Packed]) -> Packed:
    """What `pack` gave for this module before, unless its layers' values have changed since.

    torch's version counter misses writes through `.data` or NumPy, so the values are sampled too.
    Such a write goes unseen only if it is to scattered values of a matrix.
    """
    tensors: list[Any] = [
        tensor
        for layer in layers
        for kind in (layer._parameters, layer._buffers)
        for tensor in kind.values()
        if tensor is not None
    ]
    versions = [0 if tensor.is_inference() else tensor._version for tensor in tensors]
    numbers = [each.__dict__.get(name) for each in layers for name in ("eps", "scale")]
    places, known = (
        [_bits.get(), *numbers, *versions, *map(Tensor.data_ptr, tensors)],
        _KNOWN.get(owner),
    )
    if not (known and known.places == places and known.sums == _checksums(known.spans)):
        spans = np.array([span for tensor in tensors for span in _spans(tensor)], np.int64)
        kept = [tensor.detach() for tensor in tensors]
        known = _KNOWN[owner] = _Known(places, kept, spans, _checksums(spans), pack())
    return known.packed


def _spans(tensor: Tensor) -> list[tuple[int, int, int]]:
    """What to read of it: all of a vector, and a diagonal of cache lines through a matrix."""
    extent = 1 + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride()))
    words = extent * tensor.element_size() // 4
    step = LANES
    if tensor.ndim > 1 and not tensor.is_inference():  # which has no version counter
        line = max(tensor.stride())
        steps = range(min(len(tensor), line) // LANES * LANES - LANES, LANES, -LANES)
        step = next((each for each in steps if math.gcd(each, line) <= LANES), LANES)
    return [(tensor.data_ptr(), words, step)] if tensor.is_cpu and tensor.numel() else []


def _checksums(spans: np.ndarray) -> bytes:
    sums = np.empty(len(spans), np.uint64)
    on_team(dispatch.module("checksum").sums, len(spans), spans, sums)
    return sums.tobytes()
