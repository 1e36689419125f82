"""mmengine's Runner, with checkpoints that are atomic, safe to open and able to resume."""

import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import master_only
from mmengine.fileio import LocalBackend
from mmengine.hooks import CheckpointHook
from mmengine.logging import MMLogger
from mmengine.runner import EpochBasedTrainLoop

from mmps.errors import UserError
from mmps.files import atomic_path, writing_to
from mmps.model_file import read_checkpoint, read_outline, unmatched_weights
from mmps.toolbox.kept_config import config_copy, dump_config
from mmps.toolbox.noise import is_worth_logging
from mmps.toolbox.processes import on_first_rank
from mmps.toolbox.scalable_runner import ScalableRunner, unwrapped
from mmps.toolbox.training_state import check_training_state, keep_plain_data
from mmps.work_dir import latest_checkpoint


class _Outdated(LocalBackend):
    """Takes CheckpointHook's orders to delete, and carries them out after the next save.

    The hook deletes before it saves, so a kill or a full disk could leave no checkpoint. It also
    takes the best one's path from a resumed checkpoint, which could name any file or folder.
    """

    def __init__(self, work_dir: str) -> None:
        self._work_dir, self._names = Path(work_dir), set[str]()

    def isfile(self, filepath: str) -> bool:
        return str(filepath).endswith(".pth")

    def isdir(self, filepath: str) -> bool:
        return False

    def remove(self, filepath: str) -> None:
        self._names.add(Path(filepath).name)

    def remove_all_but(self, saved: str) -> None:
        for name in self._names - {saved}:
            (self._work_dir / name).unlink(missing_ok=True)
        self._names.clear()


class SafeRunner(ScalableRunner):
    """Use as a Runner. Only the saving and loading of weights, and the log's preamble, differ."""

    #: Testing and resuming need every weight. ``load_from`` may start a changed network.
    needs_every_weight = True
    _resume: bool
    _has_loaded: bool
    _load_from: str

    def __init__(self, model: Any, work_dir: str, *args: Any, **kwargs: Any) -> None:
        with writing_to(work_dir):  # the log and its copy of the config
            super().__init__(model, work_dir, *args, **kwargs)

    def load_or_resume(self) -> None:
        # mmengine follows an absolute path in a text file, which a kill or a move breaks, and
        # would resume a fine-tuning run from its `load_from` instead of its own checkpoint.
        if self._resume and not self._has_loaded:
            # Popped, so that the run's copy of its config resumes from the latest, not from this.
            if checkpoint := self.cfg.pop("resume_from", None) or self._own_checkpoint():
                self._load_from = str(checkpoint)
            else:
                self.logger.info(
                    "There is no checkpoint yet, so training starts from the beginning."
                )
                self._resume = False
        super().load_or_resume()

    def is_continuing(self) -> bool:
        """Say whether this run resumes from the latest checkpoint of its own folder."""
        return self._resume and Path(self._load_from).resolve() == latest_checkpoint(self.work_dir)

    def make_way(self) -> None:
        """Move whatever a new file of results may not replace. Rank 0 alone calls this."""

    def resume(self, filename: str, **kwargs: Any) -> None:
        # mmengine restores the old schedule even when the config's has changed, so that added
        # epochs would run at the rate of zero where a cosine ends.
        if _stored_schedule(filename) == self._schedule():
            super().resume(filename, **kwargs)
            return
        configured = [dict(group) for group in self.optim_wrapper.param_groups]
        super().resume(filename, **kwargs | {"resume_param_scheduler": False})
        for group, settings in zip(self.optim_wrapper.param_groups, configured, strict=True):
            group.update(settings)
        if isinstance(self.train_loop, EpochBasedTrainLoop):  # an epoch's length may have changed
            self.train_loop._iter = self.epoch * len(self.train_dataloader)
        self._replay_schedule()
        self.logger.info("The schedule has changed: the learning rate follows the new one.")

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> dict[str, Any]:
        # mmengine unpickles freely on old torch, and reports unmatched weights as a warning.
        checkpoint = on_first_rank(read_checkpoint)(filename)
        if self._resume and not {"optimizer", "message_hub"} <= checkpoint.keys():
            raise UserError(
                f"{filename} holds weights but no training state, so it cannot resume. "
                f"To start from its weights, use --cfg-options load_from={filename}."
            )
        if self._resume:
            same_schedule = checkpoint["meta"].get("schedule") == self._schedule()
            check_training_state(checkpoint, self, filename, same_schedule)
            _trust_no_paths(checkpoint["message_hub"]["runtime_info"], self.is_continuing())
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        self._load_weights(checkpoint["state_dict"], filename)
        self._has_loaded = True
        self.logger.info(f"Loaded {filename}")
        return checkpoint

    @on_first_rank  # so that a full disk ends every rank with its message
    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **kwargs: Any) -> None:
        with _uninterrupted(), atomic_path(Path(out_dir, filename)) as partial:
            super().save_checkpoint(str(partial.parent), partial.name, *args, **kwargs)
            _check_opens(partial)
            self.make_way()
            self._unsaved.unlink(missing_ok=True)
        self._outdated.remove_all_but(filename)

    def register_hook(self, hook: Any, priority: Any = None) -> None:
        super().register_hook(hook, priority)
        for saver in self._savers():
            is_usual = saver.filename_tmpl in ("epoch_{}.pth", "iter_{}.pth")
            if not is_usual or saver.out_dir not in (None, self.work_dir):
                raise UserError(
                    "--resume would not find checkpoints under CheckpointHook's out_dir or "
                    "filename_tmpl. Leave them out, and choose the folder with --work-dir."
                )

    def call_hook(self, fn_name: str, **kwargs: Any) -> None:
        super().call_hook(fn_name, **kwargs)
        if fn_name == "before_train":
            for saver in self._savers():
                saver.file_backend = self._outdated
            self._note_start()
        if fn_name == "before_save_checkpoint":
            kwargs["checkpoint"]["meta"]["schedule"] = self._schedule()
            keep_plain_data(kwargs["checkpoint"])

    @master_only
    def dump_config(self) -> None:
        # An earlier run's copy is what resumes it, so that stays until this run saves something.
        if (copy := config_copy(self.cfg, self.work_dir)) and not copy.exists():
            dump_config(self.cfg, self.work_dir)

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        logger = super().build_logger(*args, **kwargs)
        logger.addFilter(is_worth_logging)
        return logger

    def build_visualizer(self, visualizer: Any = None) -> Any:
        # Under a name that an earlier run used, hooks would get that run's folder or type.
        if isinstance(visualizer, dict):
            visualizer = {**visualizer, "name": self.experiment_name}
        return super().build_visualizer(visualizer)

    def _log_env(self, env_cfg: dict[str, Any]) -> None:
        # The stock preamble is 400 lines that bury any error. The config is saved in work_dir.
        device = torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU"
        if self.distributed:
            device += f", {self.world_size} processes over {torch.distributed.get_backend()}"
        self.logger.info(f"torch {torch.__version__} on {device}, seed {self.seed}")

    @cached_property
    def _outdated(self) -> _Outdated:
        return _Outdated(self.work_dir)

    @property
    def _unsaved(self) -> Path:
        """A file that says that the folder's checkpoints are not those of its last run."""
        return Path(self.work_dir, ".mmps-unsaved")

    @on_first_rank
    def _note_start(self) -> None:
        if self.is_continuing():
            self._unsaved.unlink(missing_ok=True)
        elif latest_checkpoint(self.work_dir):
            self._unsaved.touch()

    @on_first_rank
    def _own_checkpoint(self) -> Path | None:
        if (latest := latest_checkpoint(self.work_dir)) and self._unsaved.exists():
            raise UserError(
                f"The last run in {self.work_dir} stopped before its first checkpoint, so "
                f"{latest.name} is an earlier run's. Leave out --resume to start again, or "
                f"continue the earlier run with --resume {latest}."
            )
        return latest

    def _savers(self) -> list[CheckpointHook]:
        return [hook for hook in self.hooks if isinstance(hook, CheckpointHook)]

    def _schedule(self) -> str:
        parts = ("optim_wrapper", "param_scheduler", "auto_scale_lr")
        ranks = [self.world_size] if self.world_size > 1 else []
        return repr([self.max_iters, *(self.cfg.get(part) for part in parts), *ranks])

    def _replay_schedule(self) -> None:
        per_epoch = len(self.train_dataloader)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of stepping a scheduler before its optimizer
            for step in range(1, self.iter + 1):
                for scheduler in self.param_schedulers or []:
                    if not scheduler.by_epoch or step % per_epoch == 0:
                        scheduler.step()

    def _load_weights(self, tensors: dict[str, torch.Tensor], filename: str) -> None:
        model = unwrapped(self.model)
        own = model.state_dict().keys()
        unmatched = unmatched_weights(model, tensors)
        exact = self.needs_every_weight or self._resume
        if exact:  # a deeper network holds every weight of a shallower one
            unmatched += sorted(tensors.keys() - own)
        if unmatched:
            summary = f"{len(unmatched)} of {len(own)} weights, such as {unmatched[0]},"
            if exact or len(unmatched) > len(own) / 2:
                raise UserError(
                    f"{filename} does not fit this config's model: {summary} do not match. "
                    "Use the config that it was trained with, whose copy is in its work folder."
                )
            self.logger.info(f"{summary} do not match {filename} and start afresh.")
        fitting = {name: tensors[name] for name in (own & tensors.keys()) - set(unmatched)}
        model.load_state_dict(fitting, strict=False)


@on_first_rank
def _stored_schedule(filename: str) -> str | None:
    return read_outline(filename)["meta"].get("schedule")


def _check_opens(checkpoint: Path) -> None:
    """Find out at the first save, and not when the last is to be exported."""
    try:
        read_outline(checkpoint)
    except UserError as error:
        raise UserError(
            "This run's checkpoints could not be opened again. A hook, a scheduler or a dataset's "
            "metainfo of your own has to store only tensors, numbers, text, lists and dicts."
        ) from error


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C back. Inside torch.save it leaves a writer that later aborts the process."""
    if threading.current_thread() is not threading.main_thread():  # where none arrives
        yield
        return
    held: list[int] = []
    usual = signal.signal(signal.SIGINT, lambda number, frame: held.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if held:
            signal.raise_signal(signal.SIGINT)


def _trust_no_paths(info: dict[str, Any], is_own: bool) -> None:
    """Forget the files that CheckpointHook would delete, unless they are this folder's."""
    for key in [key for key in info if key.startswith(("keep_ckpt_ids", "best_ckpt"))]:
        if not is_own:
            del info[key]
