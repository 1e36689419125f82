"""A SALR estimator as a config, and as a model file."""

import importlib
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from mmps.errors import UserError
from mmps.files import PathLike
from mmps.model_file import StoredModel, read_model, write_model
from salr.distances import KISSME, CosineKISSME, Euclidean
from salr.estimator import SALR
from salr.features import (
    ColourStripes,
    GaussianStripes,
    NetworkStripes,
    PatchHistograms,
    ResNetStripes,
)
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
    description = stored.description

    def entries(prefix: str) -> dict[str, torch.Tensor]:
        own = (name for name in stored.tensors if name.startswith(f"{prefix}."))
        return {name.removeprefix(f"{prefix}."): stored.tensors[name] for name in own}

    try:
        for feature in description["estimator"]["features"]:
            if feature["type"] == _ADAPTER:
                importlib.import_module("salr.register")
                from mmps.toolbox.stored_config import checked_config

                checked_config(feature["model"], str(path))
        estimator = build_estimator(**description["estimator"])
        estimator.resolve_parts()
        estimator.size_, estimator.unit_ = description["size"], description["unit"]
        estimator.features = estimator.features_  # so that a refit has their weights too
        estimator.seen_ = stored.tensors["seen"].numpy()
        blocks = len(entries("cohort"))
        estimator.cohort_ = [stored.tensors[f"cohort.{i}"].numpy() for i in range(blocks)]
        estimator.distances_ = [clone(estimator.distance_) for _ in range(blocks)]
        for prefix, part in _learned_parts(estimator).items():
            vars(part).update({k: v.numpy() for k, v in entries(prefix).items() if k.endswith("_")})
        for prefix, feature in _networks(estimator).items():
            feature.load(entries(prefix))
        if estimator.forest_weight:
            estimator.forest_.check()
        blank = [np.zeros((16, 6, 3), np.uint8)]
        estimator.scores(blank, blank)  # uses every array
    except UserError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise UserError(f"{path} is not a whole SALR model: {error}. Copy it again.") from error
    return estimator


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
