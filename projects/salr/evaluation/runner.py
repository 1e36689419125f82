"""Runs a SALR config. mmengine's Runner cannot train without an optimizer."""

import time
from pathlib import Path

from mmengine.config import Config
from mmengine.logging import MMLogger
from mmengine.registry import DefaultScope
from mmpretrain.registry import DATASETS, EVALUATORS, MODELS, RUNNERS

from mmps.errors import UserError
from mmps.files import writable_folder
from mmps.images import read_image
from mmps.model_file import read_model
from mmps.work_dir import MODEL_FILE, set_results_aside, write_metrics
from salr import storage
from salr.evaluation.cmc import RANKS, figures
from salr.evaluation.evaluator import Outcome, fingerprints, fitted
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
            raise UserError("SALR runs in one process. Leave out --launcher.")
        self.cfg = cfg
        self.work_dir = writable_folder(cfg.work_dir)
        with DefaultScope.overwrite_default_scope("mmpretrain"):
            self.estimator = MODELS.build(cfg.model)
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
        cache: dict = {}
        outcome = self.evaluator.run(self.estimator, self.crops, cache=cache)
        model, training = outcome.model, self.trials[0][0]
        if self.cfg.get("export_everyone"):
            training = self.trials.everyone()
            model = fitted(model, training, cache)
        set_results_aside(self.work_dir, self.logger)
        path = self.work_dir / MODEL_FILE
        storage.save(model, path, trained_on=fingerprints(self.crops, training.probe_people))
        self.cfg.dump(self.work_dir / Path(self.cfg.filename or "config.py").name)
        self.logger.info(f"Model: {path}")
        return self._report(outcome)

    def test(self) -> dict[str, float]:
        path = self.cfg.load_from
        seen = set(read_model(path).description.get("trained_on", ()))
        # A model saved from Python does not say whom it has seen, so every trial refits it.
        return self._report(self.evaluator.run(storage.load(path), self.crops, seen or None))

    def _report(self, outcome: Outcome) -> dict[str, float]:
        flat = figures(outcome.curves)
        for name in outcome.curves:
            cells = [
                f"{key.split('/')[1]} {flat[key]:5.1f} ±{flat.get(f'{key}_std', 0):4.1f}"
                for key in (f"{name}/rank{rank}" for rank in RANKS)
            ]
            self.logger.info(f"{name:<14}{'   '.join(cells)}")
        write_metrics(self.work_dir, flat, bool(self.evaluator.protocol.holdout), self.logger)
        plot_cmc(self.work_dir / "cmc.png", outcome.curves)
        plot_sdfs(self.work_dir / "sdf.png", outcome.model.scales, outcome.sdfs, outcome.same)
        self.logger.info(f"Plots: {self.work_dir / 'cmc.png'} and {self.work_dir / 'sdf.png'}")
        return flat
