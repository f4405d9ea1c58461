"""`builtin` as a segmenter: features of each point, and a small head on them."""
