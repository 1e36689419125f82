"""The runner and the hook that person search adds to mmengine."""
