"""Private: Numba and Triton kernels, reached only through `dispatch`."""

LANES = 16  # float32 values in the vector that the CPU kernels work on
LENGTH = 32_000  # of a row in int16, so that no sum of products overflows int32
STEP = 4 * LANES  # values that one step of an int8 product takes
RUN_LENGTH = 178  # of 32 int8 values; rounding adds under 3, and 181 squared fits int16
RELU, GELU, SKIP = 1, 2, 3  # what follows a packed layer; SKIP adds it to the chain's output
