"""Whether two shapes are the same geometry. No encoder takes part."""
