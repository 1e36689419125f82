"""The examples, narrowed until a few steps take a second, and the ways to run them."""

import copy
import functools

from mmdet.registry import MODELS
from mmengine.dataset import Compose, pseudo_collate
from mmengine.model import revert_sync_batchnorm
from mmengine.runner import Runner

from benchmarks.examples import CONFIGS, fit_to_frames, narrow, start_at_random
from mmps.toolbox.config import read_config, set_everywhere


def small(name):
    return copy.deepcopy(_small(name))


@functools.cache
def _small(name):
    return narrowed(read_config(CONFIGS[name]))


def narrowed(cfg):
    fit_to_frames(cfg, (128, 96))
    start_at_random(cfg)
    narrow(cfg)
    set_everywhere(cfg, "score_thr", 0.0)  # an untrained detector is sure of nothing
    if cfg.model.detector.backbone.type == "CSPNeXt":
        cfg.model.detector.test_cfg.min_bbox_size = -1  # and RTMDet's boxes start inside out
    set_everywhere(cfg, "num_workers", 0)
    for loader in (cfg.train_dataloader, cfg.test_dataloader):
        loader.dataset.serialize_data = False  # which collects garbage for half a second
    cfg.train_dataloader.batch_size = 2
    cfg.train_dataloader.dataset.indices = 4
    cfg.train_cfg.max_epochs = 1
    return cfg


def run(command, cfg, folder, data, *more):
    cfg.dump(folder / "config.py")
    places = ["--data-root", data, "--work-dir", folder / command.__name__]
    command.main([str(argument) for argument in (folder / "config.py", *places, *more)])
    return folder / command.__name__


def stock(cfg):
    detector = revert_sync_batchnorm(MODELS.build(copy.deepcopy(cfg.model.detector)))
    detector.init_weights()
    return detector.eval()


def packed(cfg, data):
    frame = {"img_path": str(data / "query.jpg"), "instances": []}
    return pseudo_collate([Compose(cfg.test_dataloader.dataset.pipeline)(frame)])


def plain_runner(cfg, folder):
    """Return mmengine's own Runner, around the detector alone."""
    return Runner(
        cfg.model.detector,
        str(folder),
        train_dataloader=cfg.train_dataloader,
        train_cfg=cfg.train_cfg,
        optim_wrapper=cfg.optim_wrapper,
        default_scope="mmdet",
    )
