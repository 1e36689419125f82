import copy

import pytest
import torch
from mmengine.hooks import Hook
from mmengine.registry import RUNNERS

from mmps.model_file import read_checkpoint, read_model
from mmps.toolbox.config import apply_options, read_config
from sipn.ops import Whitening
from tests.conftest import DEMO

WEIGHT = "reid_head.whitening.weight"
BY_ITERATIONS = {
    "train_cfg": {"_delete_": True, "type": "IterBasedTrainLoop", "max_iters": 5},
    "default_hooks.checkpoint.by_epoch": False,
    "log_processor.by_epoch": False,
}


class Steps(Hook):
    def __init__(self):
        self.seen = []

    def after_train_iter(self, runner, **step):
        self.seen.append(copy.deepcopy(runner.model.reid_head.sightings[-1]))


@pytest.mark.parametrize(
    "changes",
    [{}, {"custom_hooks": [{"type": "EMAHook", "update_buffers": True}]}, BY_ITERATIONS],
    ids=["plain", "averaged", "by iterations"],
)
def test_the_model_file_holds_the_whitening_of_the_last_epochs_people(changes, tiny, tmp_path):
    options = [f"data_root={tiny}", f"work_dir={tmp_path}", "train_cfg.max_epochs=2"]
    cfg = apply_options(read_config(DEMO), options)
    cfg.merge_from_dict(changes)
    runner, steps = RUNNERS.build(cfg), Steps()
    runner.register_hook(steps)
    runner.train()

    expected = Whitening(runner.model.reid_head.whitening.lengths)
    last_epoch = steps.seen[-len(runner.train_dataloader) :]
    expected.fit(*(torch.cat(part).cpu() for part in zip(*last_epoch, strict=True)))
    stored = read_model(tmp_path / "model.safetensors").tensors
    assert expected.centre.any()
    torch.testing.assert_close(stored["reid_head.whitening.centre"], expected.centre)
    metrics = [weight.T @ weight for weight in (stored[WEIGHT], expected.weight)]
    torch.testing.assert_close(*metrics, rtol=1e-3, atol=1e-3)
    last = read_checkpoint(runner.latest_checkpoint())["state_dict"]
    assert torch.equal(last[WEIGHT], stored[WEIGHT])
