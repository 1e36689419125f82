# mmdet's RTMDet-tiny, with Mosaic and MixUp. Only OpenMMLab hosts ImageNet weights for its
# backbone, so it starts at random, as the large RTMDet does, or from load_from.
_base_ = "faster_rcnn.py"
from mmps.toolbox.stock import stock_detector  # noqa: E402

pretrained = None
detector = stock_detector("rtmdet/rtmdet_tiny_8xb32-300e_coco.py", pretrained)
detector.test_cfg.score_thr = 0.2  # at 0.001, the head would embed 300 boxes in every frame
model = dict(
    detector=dict(detector, _delete_=True),
    reid_features=["backbone.stage1", "backbone.stage2", "backbone.stage3"],
    reid_head=dict(stripes=[(48, 8), (96, 4), (192, 2)]),
)
del detector

size = (640, 640)
pad = dict(type="Pad", size=size, pad_val=dict(img=(114, 114, 114)))
train_pipeline = [
    *_base_.loading,
    dict(type="CachedMosaic", img_scale=size, max_cached_images=20),
    dict(type="RandomResize", scale=(1280, 1280), ratio_range=(0.7, 1.4), keep_ratio=True),
    dict(type="RandomCrop", crop_size=size),
    dict(type="RandomFlip", prob=0.5),  # and no colour jitter, which would disguise people
    pad,
    dict(type="CachedMixUp", img_scale=size, ratio_range=(1.0, 1.0), prob=0.25),
    dict(type="PackPersonSearchInputs"),
]
load, resize, *packing = _base_.test_pipeline
test_pipeline = [load, dict(resize, scale=size), pad, *packing]
train_dataloader = dict(batch_size=8, dataset=dict(pipeline=train_pipeline))
test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
optim_wrapper = dict(optimizer=dict(lr=2e-3), paramwise_cfg=dict(custom_keys=dict(_delete_=True)))
auto_scale_lr = dict(base_batch_size=8)
