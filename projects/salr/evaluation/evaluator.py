"""The evaluator that runs a protocol's trials."""

import copy
import time
from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import numpy as np
from mmengine.logging import print_log
from mmpretrain.registry import EVALUATORS, MODELS

from mmps.files import write_arrays
from salr.estimator import SALR
from salr.evaluation.cmc import cmc
from salr.evaluation.trials import Crop, Protocol, Split, Trials
from salr.fingerprints import any_seen

_PLOTTED_PEOPLE = 100


@dataclass(frozen=True)
class Outcome:
    """Each method's (trials, ranks) CMC, and trial 0's model and (pairs, scales) SDFs."""

    curves: dict[str, np.ndarray]
    model: SALR
    sdfs: np.ndarray
    same: np.ndarray


@EVALUATORS.register_module()
class SALREvaluator:
    """Fits and scores an estimator in each trial, beside its plain distance and some baselines.

    Args:
        protocol: The arguments of a ``Protocol``.
        baselines: For each name, a dict of an ``estimator`` and any changes to the protocol.
        out_file: Where to save each trial's scores, if anywhere.
    """

    def __init__(
        self,
        protocol: dict[str, Any],
        baselines: dict[str, dict[str, Any]] | None = None,
        out_file: str | None = None,
    ) -> None:
        self.protocol = Protocol(**protocol)
        self.out_file = out_file
        self.baselines = {}
        for name, baseline in (baselines or {}).items():
            changes = dict(baseline)
            estimator = MODELS.build(changes.pop("estimator"))
            self.baselines[name] = (estimator, replace(self.protocol, **changes))

    def run(
        self, estimator: SALR, crops: list[Crop], is_fitted: bool = False, cache: Any = None
    ) -> Outcome:
        """Run every trial.

        If ``is_fitted``, the estimator is used as it is in each trial whose test people it has
        no crop of. Its settings are fitted anew in the others.
        """
        trials, cache = Trials(crops, self.protocol), {} if cache is None else cache
        rivals: list[tuple[str, SALR, Trials, dict]] = [
            (name, e, Trials(crops, p), {}) for name, (e, p) in self.baselines.items()
        ]
        curves, start = defaultdict(list), time.monotonic()
        saved: dict[str, Any] = {}
        _log(
            f"{len(trials)} trials, {len(trials.people)} people, probed from {trials.probe_camera}"
        )
        if trials.left_out:
            _log(f"Left out {trials.left_out} people who lack a probe or a gallery crop.")
        for number in range(len(trials)):
            training, test = trials[number]
            model, tested = estimator, set(test.probe_people)
            if not is_fitted or any_seen(
                [c.pixels for c in crops if c.person in tested], model.seen_
            ):
                model = fitted(estimator, training, cache)
            # Sharp crops come back in other trials, but shrunken ones would only fill the cache.
            probes = model.prepare_probes(
                test.probes, None if self.protocol.probe_choices else cache
            )
            gallery = model.prepare(test.gallery, None if self.protocol.gallery_range else cache)
            scores = model.scores(probes, gallery)
            curves["salr"].append(_cmc(scores, test))
            curves["no_forest"].append(_cmc(model.scores(probes, gallery, forest=False), test))
            for name, rival, own_trials, own_cache in rivals:
                own_training, own_test = own_trials[number]
                ready = fitted(rival, own_training, own_cache)
                curves[name].append(_cmc(ready.scores(own_test.probes, own_test.gallery), own_test))
            people = {"probe_people": test.probe_people, "gallery_people": test.gallery_people}
            saved |= {
                f"{key}_{number}": value for key, value in {"scores": scores, **people}.items()
            }
            if number == 0:
                few = slice(_PLOTTED_PEOPLE)
                sdfs = model.sdfs(probes[few], gallery[few]).mean(axis=2)
                same = np.array(test.probe_people[few])[:, None] == test.gallery_people[few]
                first = (model, sdfs.reshape(same.size, -1), same.ravel())
            origin = " (the given model)" if model is estimator else " (refitted)" * is_fitted
            left = (time.monotonic() - start) / (number + 1) * (len(trials) - number - 1)
            _log(
                f"Trial {number + 1}/{len(trials)}{origin}  "
                f"rank-1: {curves['salr'][-1][0]:.1f}  eta: {timedelta(seconds=round(left))}"
            )
        if self.out_file:
            write_arrays(self.out_file, saved)
        return Outcome({name: np.array(rows) for name, rows in curves.items()}, *first)


def fitted(estimator: SALR, split: Split, cache: Any) -> SALR:
    return copy.copy(estimator).fit(**vars(split), cache=cache)


def _cmc(scores: np.ndarray, test: Split) -> np.ndarray:
    return cmc(scores, test.probe_people, test.gallery_people)


def _log(message: str) -> None:
    print_log(message, logger="current")
