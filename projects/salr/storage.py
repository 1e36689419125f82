"""A SALR estimator as a config, and as a model file."""

import importlib
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from mmps.description import damaged
from mmps.errors import UserError
from mmps.files import PathLike
from mmps.model_file import StoredModel, read_model, write_model
from mmps.stored_settings import BuildingBudget, blamed_on, check_numbers
from salr.distances import KISSME, CosineKISSME, Euclidean
from salr.estimator import SALR
from salr.features import (
    ColourStripes,
    GaussianStripes,
    NetworkStripes,
    PatchHistograms,
    ResNetStripes,
)
from salr.fingerprints import fingerprints
from salr.forest import Forest

METHOD = "salr"
#: All that a config or a model file may name. Add a class of your own to use it in either.
PARTS: dict[str, type[BaseEstimator]] = {
    part.__name__: part
    for part in (
        *(PatchHistograms, ColourStripes, GaussianStripes, ResNetStripes),
        *(Euclidean, KISSME, CosineKISSME, Forest),
    )
}
_ADAPTER = "MMPretrainFeatures"


def build_estimator(**settings: Any) -> SALR:
    """Make a SALR whose features, distance and forest are given as dicts with a ``type``."""
    if settings.get("features") is not None:
        settings["features"] = [_part(feature) for feature in settings["features"]]
    for name in ("distance", "forest"):
        if settings.get(name) is not None:
            settings[name] = _part(settings[name])
    return SALR(**settings)


def save(estimator: SALR, path: PathLike) -> None:
    """Write a fitted estimator, with its network's weights and its forest."""
    check_is_fitted(estimator, "unit_")
    # Defaults are spelt out, so that the file keeps its meaning when they change.
    settings = estimator.get_params(deep=False) | {
        "features": [_config(feature) for feature in estimator.features_],
        "distance": _config(estimator.distance_),
        "forest": _config(estimator.forest_),
        "weights": estimator.weights_,
        "scales": [float(scale) for scale in estimator.scales],
    }
    tensors = {
        f"{prefix}.{name}": torch.from_numpy(value)
        for prefix, part in _learned_parts(estimator).items()
        for name, value in vars(part).items()
        if name.endswith("_")
    }
    tensors |= {f"cohort.{i}": torch.from_numpy(block) for i, block in enumerate(estimator.cohort_)}
    tensors["seen"] = torch.from_numpy(estimator.seen_)
    for prefix, feature in _networks(estimator).items():
        if not hasattr(feature, "network_"):  # a fit that found every crop in its cache
            feature.load()
        tensors |= feature.network_.state_dict(prefix=f"{prefix}.")
    learned = {"size": estimator.size_, "unit": estimator.unit_}
    write_model(path, StoredModel(tensors, {"method": METHOD, "estimator": settings, **learned}))


def load(path: PathLike) -> SALR:
    """Open a model file. It needs no download, and nothing in it is executed."""
    stored = read_model(path, METHOD)
    check_numbers({key: stored.description.get(key) for key in ("estimator", "size")}, path)
    with blamed_on(path), np.errstate(all="raise", under="ignore"):
        estimator = _described(stored, path)
        estimator.check_sizes()
        _fill(estimator, stored.tensors, path)
        ramp = [np.arange(16 * 6 * 3).astype(np.uint8).reshape(16, 6, 3)]
        if not 0 <= estimator.scores(ramp, ramp).item() <= 1:  # which uses every array
            raise damaged(path, "its scores are not from 0 to 1")
    return estimator


def _described(stored: StoredModel, path: PathLike) -> SALR:
    """Return the estimator with its settings and its networks."""
    settings, guard = stored.description["estimator"], nullcontext
    for feature in settings["features"]:
        if feature["type"] == _ADAPTER:
            importlib.import_module("salr.register")
            toolbox = importlib.import_module("mmps.toolbox.stored_config")
            feature["model"] = toolbox.checked_config(feature["model"], path).to_dict()
            guard = toolbox.only_safe_parts
    estimator = build_estimator(**settings)
    estimator.check_settings()
    estimator.resolve_parts()
    estimator.features = estimator.features_  # so that a refit has their weights too
    estimator.size_, estimator.unit_ = stored.description["size"], stored.description["unit"]
    for prefix, feature in _networks(estimator).items():
        with guard(), BuildingBudget(stored.tensors):
            feature.load(_under(prefix, stored.tensors))
    return estimator


def _fill(estimator: SALR, tensors: dict[str, torch.Tensor], path: PathLike) -> None:
    """Give the estimator its learned arrays, if they fit each other."""
    if not (1 <= estimator.unit_ < np.inf and all(t.isfinite().all() for t in tensors.values())):
        raise damaged(path, "it holds a number that is out of range")
    blocks = len(_under("cohort", tensors))
    estimator.seen_ = tensors["seen"].numpy()
    estimator.cohort_ = [tensors[f"cohort.{i}"].numpy() for i in range(blocks)]
    estimator.distances_ = [clone(estimator.distance_) for _ in range(blocks)]
    for prefix, part in _learned_parts(estimator).items():
        vars(part).update(
            {k: v.numpy() for k, v in _under(prefix, tensors).items() if k[-1] == "_"}
        )
    levels = len(estimator.scales) if estimator.shrink_probe else 1
    for distance, cohort in zip(estimator.distances_, estimator.cohort_, strict=True):
        if type(distance) in (Euclidean, KISSME, CosineKISSME):
            raw, kept = distance.axes_.shape
            arrays = distance.axes_, distance.means_, distance.map_, cohort
            shapes = (raw, kept), (2, raw), (kept, kept), (len(estimator.cohort_[0]), levels, kept)
            if [(a.shape, a.dtype.kind) for a in arrays] != [(shape, "f") for shape in shapes]:
                raise damaged(path, "its distances do not fit each other")
    columns = blocks * (estimator.degree + 1) + 2 * bool(estimator.shrink_probe)
    if estimator.forest_weight and not estimator.forest_.is_sound(columns):
        raise damaged(path, "its trees hold a loop, or lead nowhere")
    if estimator.seen_.shape[1:] != fingerprints([np.zeros((6, 2, 3), np.uint8)]).shape[1:]:
        raise damaged(path, "its record of the training crops is of another shape")


def _under(prefix: str, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    own = (name for name in tensors if name.startswith(f"{prefix}."))
    return {name.removeprefix(f"{prefix}."): tensors[name] for name in own}


def _part(config: dict[str, Any]) -> Any:
    settings = dict(config)
    name = settings.pop("type", None)
    if name not in PARTS:
        raise UserError(f"{name!r} is not a part of SALR. Use one of {', '.join(PARTS)}.")
    return PARTS[name](**settings)


def _config(part: Any) -> dict[str, Any]:
    name = type(part).__name__
    if PARTS.get(name) is not type(part):
        raise UserError(
            f"A model file cannot hold {part!r}. Make it a scikit-learn BaseEstimator, "
            "and add its class to salr.storage.PARTS."
        )
    return {"type": name, **part.get_params(deep=False)}


def _learned_parts(estimator: SALR) -> dict[str, BaseEstimator]:
    distances = {f"distances.{index}": part for index, part in enumerate(estimator.distances_)}
    return {**distances, "forest": estimator.forest_}


def _networks(estimator: SALR) -> dict[str, NetworkStripes]:
    features = enumerate(estimator.features_)
    return {f"features.{i}": part for i, part in features if isinstance(part, NetworkStripes)}
