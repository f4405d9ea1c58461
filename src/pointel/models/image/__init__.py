"""Pretrained image models, for the families that look at pictures of a shape."""
