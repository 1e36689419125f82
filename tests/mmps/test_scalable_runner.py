"""Larger batches, less memory, lower precision and averaged weights, in one process."""

import sys

import pytest
import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

import mmps_tools.train
from mmps.errors import UserError
from mmps.model_file import read_checkpoint, read_model
from sipn.engine.person_table import memories
from tests.conftest import DEMO

SEEN = {}


@HOOKS.register_module(force=True)
class Record(Hook):
    def before_train(self, runner):
        (memory,) = memories(runner.model).values()
        SEEN.update(runner=runner, memory=memory, updates=0, rates=[], dtypes=set())
        SEEN["start"] = {name: p.detach().clone() for name, p in runner.model.named_parameters()}
        update = memory.update

        def counted(*batch):
            SEEN["updates"] += 1
            update(*batch)

        memory.update = counted
        runner.model.reid_head.oim_head.projection.register_forward_hook(
            lambda layer, _, output: SEEN["dtypes"].add((layer.training, output.dtype))
        )

    def before_train_iter(self, runner, **batch):
        SEEN["rates"].append(runner.optim_wrapper.get_lr()["lr"][0])

    def after_train(self, runner):
        SEEN["end"] = {name: value.clone() for name, value in runner.model.state_dict().items()}


def train(data, work, *flags, hooks=(), **settings):
    settings = {"train_cfg": {"max_epochs": 1}, **settings}
    settings |= {"_base_": str(DEMO), "custom_hooks": [{"type": "Record"}, *hooks]}
    config = work / "given.py"
    config.write_text("".join(f"{name} = {value!r}\n" for name, value in settings.items()))
    mmps_tools.train.main([str(config), "--data-root", str(data), "--work-dir", str(work), *flags])
    return dict(SEEN)


def test_accumulation_checkpointing_and_validation_leave_one_update_a_batch(drawn, tmp_path):
    seen = train(
        drawn,
        tmp_path,
        "--holdout=0.8",
        train_cfg={"type": "IterBasedTrainLoop", "max_iters": 4, "val_interval": 2, "_delete_": 1},
        test_dataloader={"batch_size": 8},
        optim_wrapper={"accumulative_counts": 2},
        activation_checkpointing=["detector.backbone", "reid_head.oim_head"],
    )
    assert seen["updates"] == seen["end"]["reid_head.oim_head.norm.batches"] == 4
    optimizer = seen["runner"].optim_wrapper.optimizer
    stem = seen["runner"].model.detector.backbone.features.conv0.weight
    assert optimizer.state[stem]["step"] == 2
    assert optimizer.state[stem]["exp_avg"].any()


@pytest.mark.parametrize("part", ["backbone", "detector"])
def test_checkpointing_a_part_that_is_absent_or_never_called_is_refused(tiny, tmp_path, part):
    with pytest.raises(UserError, match=f"names {part}"):
        train(tiny, tmp_path, activation_checkpointing=part)


def test_the_learning_rate_scales_with_the_accumulated_batch(tiny, tmp_path):
    settings = {"optim_wrapper": {"accumulative_counts": 3}, "train_dataloader": {"batch_size": 6}}
    seen = train(tiny, tmp_path, "--auto-scale-lr", **settings)
    assert seen["rates"][0] == pytest.approx(3e-3 * 0.01 * 3 * 6 / 4)


def test_resuming_with_another_batch_size_keeps_its_place_in_the_schedule(tiny, tmp_path):
    longer = {"train_cfg": {"max_epochs": 2}, "train_dataloader": {"batch_size": 6}}
    straight = train(tiny, tmp_path, **longer)["rates"]
    train(tiny, tmp_path)
    assert train(tiny, tmp_path, "--resume", **longer)["rates"] == straight[2:]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_mixed_precision_trains_and_keeps_the_table_and_the_test_in_fp32(tiny, tmp_path, dtype):
    if dtype == "float16" and not torch.cuda.is_available():
        pytest.skip("float16 needs CUDA")
    if not torch.cuda.is_available() and hasattr(sys.modules["mmcv._ext"], "__file__"):
        pytest.skip("compiled mmcv has no bfloat16 on a CPU")
    # The scaler skips its first steps, which overflow.
    seen = train(tiny, tmp_path, "--amp-dtype", dtype, train_cfg={"max_epochs": 4})
    assert seen["dtypes"] == {(True, getattr(torch, dtype)), (False, torch.float32)}
    table = seen["end"]["reid_head.oim_head.memory.lookup_table"].cpu()
    torch.testing.assert_close(table.norm(dim=1), torch.ones(6))
    assert [name for name, p in seen["start"].items() if torch.equal(p, seen["end"][name])] == []


def test_compiled_mmcv_on_a_cpu_refuses_mixed_precision_at_once(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setitem(vars(sys.modules["mmcv._ext"]), "__file__", "_ext.so")
    with pytest.raises(UserError, match="Compiled mmcv"):
        train(tiny, tmp_path, "--amp")


@pytest.mark.parametrize("update_buffers", [False, True])
def test_averaging_the_weights_leaves_the_memory_alone(tiny, tmp_path, update_buffers):
    ema = {"type": "EMAHook", "momentum": 0.1, "update_buffers": update_buffers}
    end = train(tiny, tmp_path, hooks=[ema])["end"]
    saved = read_checkpoint(tmp_path / "epoch_1.pth")["state_dict"]
    for entry in ("keys", "lookup_table", "queue", "queue_pointer"):
        name = f"reid_head.oim_head.memory.{entry}"
        assert torch.equal(saved[name], end[name].cpu())
    name = "reid_head.oim_head.projection.weight"
    assert not torch.equal(saved[name], end[name].cpu())
    assert torch.equal(saved[name], read_model(tmp_path / "model.safetensors").tensors[name])


def test_statistics_that_overflowed_are_never_saved(tiny, tmp_path, monkeypatch):
    def overflow(hook, runner, **batch):
        runner.model.detector.backbone.features.norm0.running_var.fill_(torch.nan)

    monkeypatch.setattr(Record, "after_train_iter", overflow)
    with pytest.raises(UserError, match="diverged"):
        train(tiny, tmp_path)
    assert not list(tmp_path.glob("*.pth"))
