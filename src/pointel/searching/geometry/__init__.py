"""Whether two shapes are the same geometry. No encoder takes part, and torch is not imported."""
