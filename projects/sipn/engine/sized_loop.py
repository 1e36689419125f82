"""A training loop whose length follows from the dataset's size."""

from typing import Any

from mmdet.registry import LOOPS
from mmengine.runner import EpochBasedTrainLoop, Runner

_VALIDATIONS = 4


@LOOPS.register_module()
class SizedTrainLoop(EpochBasedTrainLoop):
    """Trains for as many whole epochs as show the network about ``frames`` frames.

    Args:
        epoch_range: The fewest and the most epochs.
        max_epochs, val_interval: If given, these are used as they are.
    """

    def __init__(
        self,
        runner: Runner,
        dataloader: Any,
        frames: int,
        epoch_range: tuple[int, int],
        max_epochs: int | None = None,
        val_interval: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(runner, dataloader, 1, **kwargs)
        if max_epochs is None:
            fewest, most = epoch_range
            max_epochs = min(max(frames // max(len(self.dataloader.dataset), 1), fewest), most)
        self._max_epochs, self._max_iters = max_epochs, max_epochs * len(self.dataloader)
        # The loop reads its interval from here before each epoch.
        self.dynamic_intervals[0] = val_interval or max(max_epochs // _VALIDATIONS, 1)
