"""Compare a kernel with its plain form, which float64 takes."""

import torch


def assert_alike(fast, plain, *tensors):
    """In value and in gradient."""
    results = []
    for function, dtype in (fast, torch.float32), (plain, torch.float64):
        given = [tensor.to(dtype).requires_grad_() for tensor in tensors]
        out = function(*given)
        direction = torch.randn(out.shape, generator=torch.Generator().manual_seed(0)).to(dtype)
        results.append([out, *torch.autograd.grad(out, given, direction)])
    for a, b in zip(*results):
        assert (a - b).abs().max() <= 2e-5 * b.abs().max() + 1e-6
