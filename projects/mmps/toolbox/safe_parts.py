"""The toolbox's parts that a data file may name.

These only compute. Others download, unpickle or evaluate what their arguments name, and whatever
is not listed here is refused. A test reads the source of every listed module for such calls.
"""

import inspect
from typing import Any

_DETECTORS = """atss autoassign base base_detr boxinst cascade_rcnn centernet condinst
    conditional_detr cornernet crowddet dab_detr ddod ddq_detr deformable_detr detr dino fast_rcnn
    faster_rcnn fcos fovea fsaf gfl grid_rcnn htc mask2former mask_rcnn mask_scoring_rcnn maskformer
    nasfcos paa panoptic_fpn panoptic_two_stage_segmentor point_rend queryinst reppoints_detector
    retinanet rpn rtmdet scnet single_stage single_stage_instance_seg solo solov2 sparse_rcnn tood
    trident_faster_rcnn two_stage vfnet yolact yolo yolof yolox"""
_HEADS = """anchor_free anchor atss autoassign base_dense base_mask boxinst cascade_rpn centernet
    centernet_update centripetal condinst conditional_detr corner dab_detr ddod ddq_detr
    deformable_detr detr dino embedding_rpn fcos fovea free_anchor_retina fsaf ga_retina ga_rpn gfl
    guided_anchor mask2former maskformer nasfcos paa pisa_retinanet pisa_ssd reppoints retina
    retina_sepbn rpn rtmdet rtmdet_ins sabl_retina solo solov2 ssd tood vfnet yolact yolo yolof
    yolox"""
_CLASSIFIERS = """alexnet base_backbone beit conformer convmixer convnext cspnet davit deit deit3
    densenet edgenext efficientformer efficientnet efficientnet_v2 hivit hornet hrnet inception_v3
    levit mlp_mixer mobilenet_v2 mobilenet_v3 mobileone mobilevit mvit poolformer regnet replknet
    repmlp repvgg res2net resnest resnet resnet_cifar resnext seresnet seresnext shufflenet_v1
    shufflenet_v2 swin_transformer swin_transformer_v2 t2t_vit tinyvit tnt twins van vgg
    vision_transformer vit_eva02 xcit"""
_INSIDE = {
    "torch.nn": "modules",
    "mmengine.model": "base_model base_module",
    "mmengine.utils.dl_utils": "parrots_wrapper",  # SyncBN
    "mmcv": "cnn.bricks cnn.vgg ops",
    "mmdet.models": "backbones data_preprocessors layers losses necks roi_heads seg_heads",
    "mmdet.models.task_modules": "assigners coders prior_generators samplers",
    "mmdet.models.detectors": _DETECTORS,
    "mmdet.models.dense_heads": " ".join(f"{name}_head" for name in _HEADS.split()),
    "mmpretrain.models": "classifiers.base classifiers.image losses necks",
    "mmpretrain.models.heads": "cls_head linear_head margin_head vision_transformer_head",
    "mmpretrain.models.backbones": _CLASSIFIERS,
    "mmpretrain.models.utils": "attention data_preprocessor embed norm res_layer_extra_norm",
}
#: Modules, and packages with all that is in them.
SAFE_MODULES = tuple(f"{top}.{name}" for top, names in _INSIDE.items() for name in names.split())
#: Transforms are listed by class, since their modules also hold those that open files.
SAFE_TRANSFORMS = {
    *("BaseTransform", "LoadAnnotations", "PackDetInputs", "PackInputs", "Normalize"),
    *("Resize", "FixScaleResize", "FixShapeResize", "ResizeShortestEdge", "ResizeEdge"),
    *("Pad", "CenterCrop", "RandomCenterCropPad"),
}
_LIBRARIES = {"mmcv", "mmdet", "mmengine", "mmpretrain", "torch", "torchvision", "transformers"}
_PREFIXES = tuple(f"{module}." for module in SAFE_MODULES)


def is_safe(part: Any) -> bool:
    """Say whether a registered part is a class, all of whose bases are listed or no library's.

    The last are ours, and those of a module that the user chose to import.
    """
    return inspect.isclass(part) and all(
        not is_stock(kin)
        or f"{kin.__module__}.".startswith(_PREFIXES)
        or (".transforms." in kin.__module__ and kin.__name__ in SAFE_TRANSFORMS)
        for kin in part.__mro__
    )


def is_stock(part: type) -> bool:
    return part.__module__.partition(".")[0] in _LIBRARIES
