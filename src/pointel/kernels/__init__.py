"""Private: Numba and Triton kernels."""
