"""Low-resolution re-identification. ``salr.estimator`` needs no toolbox; ``salr.register`` does."""
