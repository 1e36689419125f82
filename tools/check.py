#!/usr/bin/env python3
"""Describe a config's dataset, fail on a leak between its splits, and draw training samples."""

import sys
from pathlib import Path
from typing import Any

from mmps_tools.cli import run
from mmps_tools.config_arguments import config_from, config_parser, need_person_search

SHEET = "samples.png"


def main(argv: list[str]) -> None:
    cfg = config_from(config_parser(__doc__).parse_args(argv))
    need_person_search(cfg, "This checks person-search datasets. Give a SIPN config.")

    from mmps.toolbox.config import config_errors
    from sipn.datasets import summary
    from sipn.datasets.checks import check_no_leak
    from sipn.datasets.custom import read_report
    from sipn.datasets.dataset import scenes_of
    from sipn.datasets.preview import draw_samples, training_scales
    from sipn.datasets.splits import has_images
    from sipn.evaluation.protocols import Protocol, make_trials, protocol_of

    with config_errors():
        datasets = _datasets(cfg)
    splits = {name: scenes_of(dataset) for name, dataset in datasets.items()}
    print(summary.counts_table(splits))
    for name, dataset in datasets.items():
        for line in summary.dropped_lines(getattr(dataset, "dropped", {}), f"from {name}"):
            print(line)
    if root := cfg.train_dataloader.dataset.get("data_root"):
        for line in summary.dropped_lines(
            read_report(Path(root)).get("dropped", {}), "in conversion"
        ):
            print(line)

    if has_images(splits["train"]):
        scales = training_scales(datasets["train"], splits["train"])
        print(summary.heights_table(splits["train"], scales))
        draw_samples(Path(cfg.work_dir, SHEET), datasets["train"])
        print(f"Samples: {Path(cfg.work_dir, SHEET)}")
    else:
        print("There are no images. These annotations serve mmps evaluate, but not training.")
    check_no_leak(splits)
    if count := sum(scene.model_labelled for scene in splits["train"]):
        print(f"{count} training frames are model-labelled, so they can give no figures.")
    if held := splits.get("holdout"):
        make_trials(held, Protocol("whole"))
    if scored := splits.get("test"):
        trials = make_trials(scored, protocol_of(cfg.test_evaluator))
        print(
            f"Protocol: {trials.protocol}. {len(trials)} queries, and {trials.left_out} left out."
        )
    print("No frame is in two splits, and no queried person is in training.")


def _datasets(cfg: Any) -> dict[str, Any]:
    from mmengine.registry import DATASETS, init_default_scope

    from sipn.datasets.splits import held_out

    init_default_scope(cfg.default_scope)
    configs = {
        "train": cfg.train_dataloader.dataset,
        "holdout": held_out(cfg) or (cfg.get("val_dataloader") or {}).get("dataset"),
        "test": cfg.test_dataloader.dataset,
    }
    if configs["test"].get("split") == "holdout":
        configs["holdout"] = configs.pop("test")
    return {name: DATASETS.build(dataset) for name, dataset in configs.items() if dataset}


if __name__ == "__main__":
    run(main, sys.argv[1:])
