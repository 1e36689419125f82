import pytest
from torch.utils.data import DataLoader

from sipn.engine.sized_loop import SizedTrainLoop


class NoRunner:
    visualizer = None


@pytest.mark.parametrize(
    ("size", "given", "epochs"), [(20, None, 16), (700, None, 4), (9000, None, 1), (700, 2, 2)]
)
def test_the_epochs_follow_the_datasets_size_unless_they_are_given(size, given, epochs):
    loop = SizedTrainLoop(NoRunner(), DataLoader(range(size), 4), 3000, (1, 16), given)
    assert (loop.max_epochs, loop.max_iters) == (epochs, epochs * size // 4)
    loop._decide_current_val_interval()
    assert loop.val_interval == max(epochs // 4, 1)
