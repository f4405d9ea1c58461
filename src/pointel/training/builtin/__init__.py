"""Rebuilds the packaged encoder from generated shapes: `python -m pointel.training.builtin`."""
