"""NumPy arrays, and NPY and NPZ files."""
