"""From an unlabelled folder to labels: group its shapes, and pick those worth labelling."""
