"""The examples, narrowed until a few steps take a second, and the ways to run them."""

import copy
import functools

from mmdet.registry import MODELS
from mmengine.dataset import Compose, pseudo_collate
from mmengine.model import revert_sync_batchnorm
from mmengine.runner import Runner

from benchmarks.examples import CONFIGS, fit_to_frames, start_at_random
from mmps.toolbox.config import nested_dicts, read_config, set_everywhere

_WIDTHS = {"in_channels", "out_channels", "feat_channels", "fc_out_channels"}
_WIDTHS |= {"embed_dims", "feedforward_channels", "num_feats"}
_COUNTS = {"num": 16, "nms_pre": 50, "max_per_img": 20, "num_layers": 1, "stacked_convs": 1}


def small(name):
    return copy.deepcopy(_small(name))


@functools.cache
def _small(name):
    return narrowed(read_config(CONFIGS[name]))


def narrowed(cfg):
    fit_to_frames(cfg, (128, 96))
    start_at_random(cfg)
    backbone, factor = cfg.model.detector.backbone, 1
    if shared_head := cfg.model.detector.get("roi_head", {}).get("shared_head"):
        backbone.depth, shared_head.depth, factor = 18, 18, 4  # a ResLayer's width is fixed
    elif backbone.type == "ResNet":
        backbone.base_channels, factor = 8, 8
    elif backbone.type == "SIPNDenseNet":
        backbone.growth_rate, factor = 4, 8
    elif backbone.type == "CSPNeXt":
        backbone.widen_factor, factor = 0.125, 3
    if cfg.model.detector.type == "FCOS":
        cfg.model.detector.bbox_head.norm_cfg = {"type": "GN", "num_groups": 4}
    for part in nested_dicts(cfg.model):
        for key in part.keys() & _WIDTHS if factor > 1 else ():
            wide = part[key]
            part[key] = wide // factor if isinstance(wide, int) else [n // factor for n in wide]
        part.update({key: _COUNTS[key] for key in part.keys() & _COUNTS})
    head = cfg.model.reid_head
    head.stripes = [(channels // factor, stripes) for channels, stripes in head.stripes]
    set_everywhere(cfg, "score_thr", 0.0)  # an untrained detector is sure of nothing
    if backbone.type == "CSPNeXt":
        cfg.model.detector.test_cfg.min_bbox_size = -1  # and RTMDet's boxes start inside out
    set_everywhere(cfg, "num_workers", 0)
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
