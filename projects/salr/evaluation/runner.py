"""Runs a SALR config. mmengine's Runner cannot train without an optimizer."""

import time
from pathlib import Path

from mmengine.config import Config
from mmengine.logging import MMLogger
from mmengine.registry import DefaultScope
from mmpretrain.registry import DATASETS, EVALUATORS, MODELS, RUNNERS

from mmps.errors import UserError
from mmps.files import atomic_path, writable_folder
from mmps.images import read_image
from mmps.stored_settings import check_numbers
from mmps.toolbox.kept_config import config_copy, dump_config
from mmps.work_dir import MODEL_FILE, only_run, set_results_aside, write_metrics
from salr import storage
from salr.evaluation.cmc import RANKS, figures
from salr.evaluation.evaluator import Outcome, fitted
from salr.evaluation.plots import plot_cmc, plot_sdfs
from salr.evaluation.trials import Crop, Trials


@RUNNERS.register_module()
class SALRRunner:
    """Feeds ``dataset`` and ``model`` to ``test_evaluator``, and writes what comes of it.

    The model file holds trial 0 or, with ``export_everyone``, one more fit on all the people.
    """

    method = storage.METHOD

    def __init__(self, cfg: Config) -> None:
        if cfg.get("launcher", "none") != "none":
            raise UserError("SALR runs in one process. Start it without torchrun or --launcher.")
        self.cfg = cfg
        self.work_dir = writable_folder(cfg.work_dir)
        with DefaultScope.overwrite_default_scope("mmpretrain"):
            self.evaluator = EVALUATORS.build(cfg.test_evaluator)
            dataset = DATASETS.build(cfg.dataset)
        self.crops = [
            Crop(read_image(record["img_path"]), record["person"], record["camera"])
            for record in map(dataset.get_data_info, range(len(dataset)))
        ]
        self.trials = Trials(self.crops, self.evaluator.protocol)
        log_file = str(self.work_dir / time.strftime("%Y%m%d_%H%M%S.log"))
        self.logger = MMLogger.get_instance(log_file, log_file=log_file, file_mode="a")

    @classmethod
    def from_cfg(cls, cfg: Config) -> "SALRRunner":
        return cls(cfg)

    def train(self) -> dict[str, float]:
        check_numbers(self.cfg.model, "The config")  # or its model file would not open
        cache: dict = {}
        with DefaultScope.overwrite_default_scope("mmpretrain"):
            estimator = MODELS.build(self.cfg.model)
        with only_run(self.work_dir):
            outcome = self.evaluator.run(estimator, self.crops, cache=cache)
            model = outcome.model
            if self.cfg.get("export_everyone"):
                model = fitted(model, self.trials.everyone(), cache)
            with atomic_path(path := self.work_dir / MODEL_FILE) as partial:
                storage.save(model, partial)  # first, so that a full disk moves nothing
                set_results_aside(self.work_dir, self.logger, config_copy(self.cfg, self.work_dir))
                dump_config(self.cfg, self.work_dir)
            self.logger.info(f"Model: {path}")
            return self._report(outcome, path)

    def test(self) -> dict[str, float]:
        if self.cfg.model:
            raise UserError(
                "A SALR model's settings are fixed by training. Leave out model.* options."
            )
        with only_run(self.work_dir):
            path = Path(self.cfg.load_from)
            return self._report(self.evaluator.run(storage.load(path), self.crops, True), path)

    def _report(self, outcome: Outcome, model: Path) -> dict[str, float]:
        flat = figures(outcome.curves)
        for name in outcome.curves:
            cells = [
                f"{key.split('/')[1]} {flat[key]:5.1f} ±{flat.get(f'{key}_std', 0):4.1f}"
                for key in (f"{name}/rank{rank}" for rank in RANKS)
            ]
            self.logger.info(f"{name:<14}{'   '.join(cells)}")
        protocol, scales = self.evaluator.protocol, outcome.model.scales
        about = {"model": str(model.absolute()), "adapted": False, "protocol": vars(protocol)}
        plots = {
            "cmc.png": lambda path: plot_cmc(path, outcome.curves),
            "sdf.png": lambda path: plot_sdfs(path, scales, outcome.sdfs, outcome.same),
        }
        write_metrics(self.work_dir, flat, about, bool(protocol.holdout), self.logger, plots)
        return flat
