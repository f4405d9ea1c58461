"""Private: Numba and Triton kernels, reached only through `dispatch`."""

LANES = 16  # float32 values in the vector that the CPU kernels work on
