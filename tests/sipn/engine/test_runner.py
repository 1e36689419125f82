import json
import shutil
import signal
from contextlib import contextmanager
from unittest import mock

import pytest
import torch
from mmengine.fileio import LocalBackend
from mmengine.hooks import Hook
from mmengine.registry import RUNNERS

from mmps.errors import UserError
from mmps.model_file import add_to_description, read_checkpoint, read_description, read_model
from mmps.toolbox.config import apply_options, read_config
from mmps.work_dir import only_run
from mmps_tools import train
from sipn.datasets.splits import held_out
from sipn.engine.person_table import memory_state
from tests.conftest import DEMO


class Stop(BaseException):
    pass


@contextmanager
def stopped_while_saving(name):
    put = LocalBackend.put

    def put_half(self, data, path):
        put(self, data[: len(data) // 2] if name in str(path) else data, path)
        if name in str(path):
            raise Stop

    with mock.patch.object(LocalBackend, "put", put_half), pytest.raises(Stop):
        yield


class StateAtStart(Hook):
    def before_train(self, runner):
        self.epoch, self.rates = runner.epoch, []
        self.state = {name: value.clone() for name, value in runner.model.state_dict().items()}

    def before_train_iter(self, runner, **batch):
        self.rates.append(runner.optim_wrapper.get_lr()["lr"][0])


def run(data, work, *options, epochs=1):
    given = [f"data_root={data}", f"work_dir={work}", f"train_cfg.max_epochs={epochs}", *options]
    runner, start = RUNNERS.build(apply_options(read_config(DEMO), given)), StateAtStart()
    runner.register_hook(start)
    runner.train()
    return runner, start


def log_of(work):
    return "".join(path.read_text() for path in work.glob("*/*.log"))


def test_a_run_stopped_during_a_save_resumes_with_its_table_queue_and_pointer(tiny, tmp_path):
    # test_faults.py has the real kills.
    with stopped_while_saving("epoch_3"):
        run(tiny, tmp_path / "first", "default_hooks.checkpoint.max_keep_ckpts=1", epochs=4)
    work = (tmp_path / "first").rename(tmp_path / "moved")
    saved = read_checkpoint(work / "epoch_2.pth")["state_dict"]

    runner, start = run(tiny, work, "resume=True", epochs=4)

    assert (start.epoch, runner.epoch) == (2, 4)
    assert all(saved[name].any() for name in memory_state(runner.model))
    torch.testing.assert_close(start.state, dict(saved), rtol=0, atol=0)
    assert (work / "metrics.json").exists()


@pytest.fixture(scope="module")
def one_epoch(tiny, tmp_path_factory):
    run(tiny, work := tmp_path_factory.mktemp("one_epoch"))
    return work


@pytest.fixture
def work(one_epoch, tmp_path):
    return shutil.copytree(one_epoch, tmp_path / "work")


def test_a_run_that_saved_nothing_does_not_resume_as_the_run_before_it(tiny, work):
    with stopped_while_saving("epoch_1"):
        run(tiny, work, "optim_wrapper.optimizer.lr=1e-5")
    with pytest.raises(UserError, match=r"epoch_1\.pth is an earlier run's"):
        run(tiny, work, "resume=True")
    assert run(tiny, work, "resume=True", f"resume_from={work}/epoch_1.pth")[1].epoch == 1
    assert not list(work.glob(".*"))


def test_resuming_keeps_a_finished_model_and_its_calibration(tiny, work):
    add_to_description(model := work / "model.safetensors", calibration=None)
    before = model.read_bytes()
    run(tiny, work, "resume=True")
    assert model.read_bytes() == before and not list(work.glob("before_*"))
    run(tiny, work, "resume=True", epochs=2)
    (kept,) = work.glob("before_*/model.safetensors")
    assert kept.read_bytes() == before != model.read_bytes()
    assert "WARNING" not in log_of(work)


@pytest.mark.parametrize("own", [True, False])
def test_a_checkpoint_names_no_file_to_delete(tiny, work, tmp_path, own):
    mine = shutil.copy(work / "epoch_1.pth", tmp_path / "mine.pth")
    checkpoint = read_checkpoint(mine)
    checkpoint["message_hub"]["runtime_info"]["best_ckpt"] = str(mine)
    torch.save(checkpoint, source := work / "epoch_1.pth" if own else tmp_path / "given.pth")
    options = ["resume=True", f"resume_from={source}", "default_hooks.checkpoint.save_best=x"]
    given = [f"data_root={tiny}", f"work_dir={work}", "train_cfg.max_epochs=2", *options]
    given += ["default_hooks.checkpoint.rule=greater", "default_hooks.checkpoint.max_keep_ckpts=1"]
    runner = RUNNERS.build(apply_options(read_config(DEMO), given))
    runner.train()
    (saver,) = runner._savers()
    saver.after_val_epoch(runner, {"x": 1.0})
    assert mine.exists() and (work / "best_x_epoch_2.pth").exists()
    assert len(list(work.rglob("epoch_1.pth"))) == (not own)


@pytest.mark.parametrize(
    ("part", "change"),
    [
        ("meta", {"epoch": "1"}),
        ("meta", {"seed": "x"}),
        ("optimizer", {"param_groups": []}),
        ("message_hub", {"runtime_info": 7}),
    ],
)
def test_damaged_training_state_is_named(tiny, work, part, change):
    checkpoint = read_checkpoint(work / "epoch_1.pth")
    checkpoint[part].update(change)
    torch.save(checkpoint, work / "epoch_1.pth")
    with pytest.raises(UserError, match=r"epoch_1\.pth"):
        run(tiny, work, "resume=True", epochs=2)


@pytest.mark.parametrize("option", ["out_dir=elsewhere", "filename_tmpl=e{}.pth"])
def test_checkpoints_that_resume_would_not_find_are_refused(tiny, tmp_path, option):
    with pytest.raises(UserError, match="would not find"):
        run(tiny, tmp_path, f"default_hooks.checkpoint.{option}")


def test_none_switches_off_a_hook_that_is_not_mmengines_own(tiny, tmp_path):
    runner, _ = run(tiny, tmp_path, "default_hooks.visualization=None")
    assert "DetVisualizationHook" not in {type(hook).__name__ for hook in runner.hooks}
    assert (tmp_path / "metrics.json").exists()


def test_ctrl_c_waits_for_a_checkpoint_that_is_being_saved(tiny, tmp_path, monkeypatch):
    save, usual = torch.save, signal.signal(signal.SIGINT, signal.default_int_handler)
    monkeypatch.setattr(torch, "save", lambda *a: signal.raise_signal(signal.SIGINT) or save(*a))
    with pytest.raises(KeyboardInterrupt):
        run(tiny, tmp_path, epochs=2)
    signal.signal(signal.SIGINT, usual)
    assert [path.name for path in tmp_path.glob("*.pth")] == ["epoch_1.pth"]


def test_the_last_step_is_exported_though_no_hook_saved_it(tiny, work):
    runner, _ = run(tiny, work, "resume=True", "default_hooks.checkpoint=None", epochs=2)
    exported = read_model(work / "model.safetensors").tensors
    first = read_checkpoint(work / "epoch_1.pth")["state_dict"]
    assert runner.epoch == 2
    assert not all(torch.equal(first[name], exported[name]) for name in exported)


def test_resume_from_resumes_once_and_the_runs_copy_then_follows_the_latest(tiny, work):
    options = ["train_cfg.max_epochs=2", f"resume_from={work}/epoch_1.pth", f"work_dir={work}"]
    train.main([str(DEMO), "--data-root", str(tiny), "--cfg-options", *options])
    assert not list(work.glob("before_*/*.pth"))  # as a new run would leave
    assert "resume_from" not in read_config(work / DEMO.name)

    saved = (work / "epoch_2.pth").stat().st_mtime_ns
    train.main([str(DEMO), "--data-root", str(tiny), "--resume", "--cfg-options", *options])
    assert (work / "epoch_2.pth").stat().st_mtime_ns == saved


def test_a_finished_run_of_iterations_resumes_at_its_last(tiny, tmp_path):
    loop = ["train_cfg._delete_=True", "train_cfg.type=IterBasedTrainLoop", "train_cfg.max_iters=3"]
    options = [f"data_root={tiny}", f"work_dir={tmp_path}", "default_hooks.checkpoint=None", *loop]
    for _ in range(2):
        train.main([str(DEMO), "--resume", "--cfg-options", *options])
    assert [path.name for path in tmp_path.rglob("*.pth")] == ["iter_3.pth"]
    assert read_checkpoint(tmp_path / "iter_3.pth")["meta"]["iter"] == 3


def test_unusual_schedules_and_optimizers_resume_where_they_were(tiny, tmp_path):
    def groups_at_the_end(work, resume):
        given = [f"data_root={tiny}", f"work_dir={work}", "train_cfg.max_epochs=2"]
        cfg = apply_options(read_config(DEMO), [*given, f"resume={resume}"])
        if hasattr(torch.optim, "Adafactor"):  # whose state is not of its weights' shapes
            cfg.optim_wrapper.optimizer = {"type": "TorchAdafactor", "weight_decay": 0.1}
        cfg.param_scheduler = [
            {"type": "OneCycleLR", "eta_max": 1e-3, "div_factor": 1e4, "by_epoch": False},
            {"type": "ExponentialParamScheduler", "param_name": "weight_decay", "gamma": 0.5},
        ]
        runner = RUNNERS.build(cfg)
        runner.train()
        return [(group["lr"], group["weight_decay"]) for group in runner.optim_wrapper.param_groups]

    straight = groups_at_the_end(tmp_path, False)
    (tmp_path / "epoch_2.pth").unlink()
    assert groups_at_the_end(tmp_path, True) == straight


def test_a_folder_has_one_run_at_a_time(tiny, work):
    with only_run(work), pytest.raises(UserError, match="Another run is using"):
        run(tiny, work)


def test_resuming_a_finished_run_exports_it_again(trained, drawn, tmp_path):
    last = max(trained.glob("epoch_*.pth"))
    shutil.copy(last, tmp_path)
    run(drawn, tmp_path, "resume=True", epochs=int(last.stem.removeprefix("epoch_")))
    assert (tmp_path / "metrics.json").read_text() == (trained / "metrics.json").read_text()


def test_a_lengthened_run_follows_the_longer_schedule(tiny, work, tmp_path):
    straight = run(tiny, tmp_path / "straight", epochs=3)[1].rates
    assert run(tiny, work, "resume=True", epochs=3)[1].rates == straight[3:]


@pytest.mark.parametrize("epochs", [1, 2])
def test_resuming_another_folders_checkpoint_loses_nothing_here(
    trained, tiny, one_epoch, tmp_path, epochs
):
    work = shutil.copytree(trained, tmp_path / "work")
    run(tiny, work, "resume=True", f"resume_from={one_epoch}/epoch_1.pth", epochs=epochs)
    (kept,) = work.glob("before_*/model.safetensors")
    assert kept.read_bytes() == (trained / "model.safetensors").read_bytes()


def test_resume_with_no_checkpoint_starts_from_the_beginning(tiny, tmp_path):
    assert run(tiny, tmp_path, "resume=True")[1].epoch == 0


@pytest.mark.parametrize("pattern", ["epoch_*.pth", "model.safetensors"])
def test_load_from_other_people_keeps_the_weights_and_resets_the_table(
    trained, tiny, tmp_path, pattern
):
    source = max(trained.glob(pattern))
    runner, start = run(tiny, tmp_path, f"load_from={source}")
    weights = read_model(trained / "model.safetensors").tensors
    assert all(torch.equal(start.state[name], value) for name, value in weights.items())
    assert not start.state["reid_head.oim_head.memory.lookup_table"].any()
    assert len(runner.model.reid_head.oim_head.memory.keys) == 6
    assert log_of(tmp_path).count("the OIM table is reset") == 1


@pytest.mark.parametrize(
    ("pattern", "message"), [("epoch_*.pth", "other people"), ("model.*", "no training state")]
)
def test_resume_refuses_other_people_and_bare_weights(trained, tiny, tmp_path, pattern, message):
    with pytest.raises(UserError, match=message):
        run(tiny, tmp_path, "resume=True", f"resume_from={max(trained.glob(pattern))}")


def test_load_from_weights_that_do_not_fit_is_an_error(tiny, tmp_path):
    torch.save({"other.weight": torch.ones(1)}, tmp_path / "w.pth")
    with pytest.raises(UserError, match="does not fit the config's FasterRCNN"):
        run(tiny, tmp_path, f"load_from={tmp_path / 'w.pth'}")


def test_config_text_in_a_checkpoint_is_not_run(tiny, work, tmp_path):
    checkpoint = read_checkpoint(work / "epoch_1.pth")
    code = f"open({str(tmp_path / 'ran')!r}, 'w').close()"
    checkpoint["meta"].update(config=code, cfg=code)
    torch.save(checkpoint, work / "epoch_1.pth")
    assert run(tiny, work, "resume=True", epochs=2)[1].epoch == 1
    assert not (tmp_path / "ran").exists()


def test_a_second_run_in_one_folder_loses_nothing_of_the_first(trained, tiny, tmp_path):
    work = shutil.copytree(trained, tmp_path / "work")
    run(tiny, work)
    (kept,) = work.glob("before_*/model.safetensors")
    assert kept.read_bytes() == (trained / "model.safetensors").read_bytes()
    assert [path.name for path in work.glob("*.pth")] == ["epoch_1.pth"]


def test_the_model_file_leaves_the_memory_out(model_file):
    assert not [name for name in read_model(model_file).tensors if ".memory." in name]


def test_a_tuning_run_validates_resumes_and_never_opens_the_test_set(drawn, tmp_path):
    data = shutil.copytree(drawn, tmp_path / "data", ignore=shutil.ignore_patterns("c1s2_*"))
    work = tmp_path / "work"
    options = [
        "train_dataloader.dataset.holdout=0.7",
        "train_cfg.val_interval=1",
        "default_hooks.checkpoint.save_best=search/mAP",
    ]
    run(data, work, *options)
    assert run(data, work, *options, "resume=True", epochs=2)[1].epoch == 1
    assert "search/mAP" in json.loads((work / "holdout_metrics.json").read_text())
    assert len(list(work.glob("best_*.pth"))) == 1
    assert not (work / "metrics.json").exists()


@pytest.mark.parametrize("tuning", [True, False], ids=["--holdout", "a holdout to validate on"])
def test_the_holdout_is_scored_and_calibrates_the_model_file(trained, drawn, tmp_path, tuning):
    options = [f"data_root={drawn}", f"work_dir={tmp_path}", f"load_from={trained}/epoch_6.pth"]
    cfg = apply_options(read_config(DEMO), options)
    cfg.train_cfg = {"type": "IterBasedTrainLoop", "max_iters": 1, "val_begin": 2}
    cfg.train_dataloader.dataset.holdout = 0.7
    if not tuning:  # as in sipn_custom.py; the wrapper hides `holdout` from the runner
        cfg.val_dataloader = {**cfg.test_dataloader, "dataset": held_out(cfg)}
        cfg.val_evaluator, cfg.val_cfg = cfg.test_evaluator, {}
        cfg.train_dataloader.dataset = {
            "type": "ConcatDataset",
            "datasets": [cfg.train_dataloader.dataset],
        }
    RUNNERS.build(cfg).train()

    written = {path.name: json.loads(path.read_text()) for path in tmp_path.glob("*metrics.json")}
    assert written.pop("holdout_metrics.json")["search/mAP"] > 30
    assert list(written) == ([] if tuning else ["metrics.json"])
    assert read_description(tmp_path / "model.safetensors")["calibration"]["people"] >= 5
    assert "calibration" not in read_description(trained / "model.safetensors")


def test_too_few_people_for_a_holdout_train_without_it_and_score_nothing(tiny, tmp_path, caplog):
    run(tiny, tmp_path, "train_dataloader.dataset.holdout=0.1")
    assert caplog.text.count("Too few people for a holdout") == 1
    assert (tmp_path / "model.safetensors").exists()
    assert not list(tmp_path.glob("*metrics.json"))


@pytest.mark.parametrize(
    ("name", "message"), [("frames/c1s2_000025.jpg", "c1s2_000025"), ("query_info.txt", "no query")]
)
def test_a_bad_test_set_stops_the_run_before_training(tiny_copy, tmp_path, name, message):
    (tiny_copy / name).write_bytes(b"")
    with pytest.raises(UserError, match=message):
        run(tiny_copy, tmp_path)
    assert not list(tmp_path.glob("*.pth"))


def test_statistics_that_overflowed_are_not_saved_as_a_checkpoint_that_cannot_open(tiny, tmp_path):
    def overflow(hook, runner, **batch):
        runner.model.detector.backbone.features.norm0.running_var.fill_(torch.inf)

    with (
        mock.patch.object(StateAtStart, "before_train_iter", overflow),
        pytest.raises(UserError, match="diverged"),
    ):
        run(tiny, tmp_path)
    assert not list(tmp_path.glob("*.pth"))


def test_a_hook_that_stores_an_object_stops_the_run_at_its_first_save(tiny, tmp_path):
    def store(hook, runner, checkpoint):
        checkpoint["own"] = Stop()

    with (
        mock.patch.object(StateAtStart, "before_save_checkpoint", store),
        pytest.raises(UserError, match="store only tensors"),
    ):
        run(tiny, tmp_path, epochs=2)
    assert not list(tmp_path.glob("*.pth"))


def test_a_diverged_run_saves_nothing(tiny, tmp_path):
    with pytest.raises(UserError, match="diverged"):
        run(tiny, tmp_path, "optim_wrapper.optimizer.lr=1e30")
    assert not list(tmp_path.glob("*.pth"))
