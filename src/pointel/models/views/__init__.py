"""A frozen image model on shaded depth views, which needs no training."""
