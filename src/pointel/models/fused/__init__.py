"""Fast forms of the models' layers, with the same weights."""
