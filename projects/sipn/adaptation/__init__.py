"""Learning from footage that has no labels, on arrays."""
