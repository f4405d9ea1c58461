"""Pretrained image models, from timm."""
