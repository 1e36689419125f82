"""A hook that test_processes.py puts into each training process."""

import os
import signal

import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS


@HOOKS.register_module()
class Watch(Hook):
    """Saves the head's state at the start and after each step. Rank 1 often has no people."""

    def __init__(self, folder, kill_at=None):
        self.folder, self.kill_at = folder, kill_at

    def before_train(self, runner):
        self._save(runner, runner.iter)

    def before_train_iter(self, runner, batch_idx, data_batch):
        if runner.rank == 1 and runner.iter == self.kill_at:
            os.kill(os.getpid(), signal.SIGKILL)
        if runner.rank == 1 and runner.iter % 2:
            for sample in data_batch["data_samples"]:
                sample.gt_instances = sample.gt_instances[:0]

    def after_train_iter(self, runner, **batch):
        self._save(runner, runner.iter + 1)

    def _save(self, runner, step):
        head = runner.model.module.reid_head
        state = head.oim_head.state_dict() | head.whitening.state_dict()
        torch.save(state, f"{self.folder}/{step}_{runner.rank}.pt")
