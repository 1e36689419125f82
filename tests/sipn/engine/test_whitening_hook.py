import copy

import pytest
import torch
from mmengine.hooks import Hook
from mmengine.registry import RUNNERS

from mmps.errors import UserError
from mmps.model_file import read_checkpoint, read_model
from mmps.toolbox.config import apply_options, read_config
from mmps.work_dir import latest_checkpoint
from mmps_tools import train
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
    cfg.merge_from_dict(copy.deepcopy(changes))  # which takes _delete_ out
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
    last = read_checkpoint(latest_checkpoint(runner.work_dir))["state_dict"]
    assert torch.equal(last[WEIGHT], stored[WEIGHT])


def test_a_step_after_a_resume_does_not_replace_an_epochs_fit(tiny, tmp_path):
    for steps in (3, 4):  # an epoch has 3
        options = [f"data_root={tiny}", f"work_dir={tmp_path}", "resume=True"]
        cfg = apply_options(read_config(DEMO), options)
        cfg.merge_from_dict(copy.deepcopy(BY_ITERATIONS))
        cfg.train_cfg.max_iters = steps
        RUNNERS.build(cfg).train()
    before, after = (read_checkpoint(tmp_path / f"iter_{n}.pth")["state_dict"] for n in (3, 4))
    assert before["reid_head.whitening.centre"].any() and torch.equal(before[WEIGHT], after[WEIGHT])


def test_a_run_of_another_head_keeps_the_config_that_resumes_it(tiny, tmp_path):
    common = ["--data-root", str(tiny), "--work-dir", str(tmp_path), "--cfg-options"]
    train.main([str(DEMO), *common, "train_cfg.max_epochs=1", "model.reid_head.colour_stripes=0"])
    with pytest.raises(UserError, match="copy is in its work folder"):
        train.main([str(DEMO), *common, "train_cfg.max_epochs=2", "--resume"])
    train.main([str(tmp_path / DEMO.name), *common, "train_cfg.max_epochs=2", "--resume"])
    assert (tmp_path / "epoch_2.pth").exists()

    train.main([str(DEMO), *common, "train_cfg.max_epochs=1"])
    copies = (next(tmp_path.glob(f"before_*/{DEMO.name}")), tmp_path / DEMO.name)
    assert [read_config(path).model.reid_head.colour_stripes for path in copies] == [0, 8]
