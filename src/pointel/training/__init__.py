"""Resolve settings, choose a model, train it, and write the run."""
