"""One thin script per verb: ``mmps train`` is ``python tools/train.py``."""
