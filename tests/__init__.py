"""A package, or the `tests` that one of the toolbox's dependencies installs would hide it."""
