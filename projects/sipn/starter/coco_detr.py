"""The weights of facebook/detr-resnet-50, under the names of mmdet's DETR."""

import re

import torch
from torch import Tensor

_UNUSED_COCO_IDS = {0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83}
_RENAMED = [
    (r"^model\.", ""),
    (r"conv_encoder\.model\.", ""),
    (r"input_projection", "neck.convs.0.conv"),
    (r"query_position_embeddings", "query_embedding"),
    (r"decoder\.layernorm", "decoder.post_norm"),
    (r"self_attn_layer_norm", "norms.0"),
    (r"encoder_attn_layer_norm", "norms.1"),
    (r"(encoder.*)final_layer_norm", r"\1norms.1"),
    (r"final_layer_norm", "norms.2"),
    (r"self_attn\.", "self_attn.attn."),
    (r"encoder_attn\.", "cross_attn.attn."),
    (r"fc1", "ffn.layers.0.0"),
    (r"fc2", "ffn.layers.1"),
    (r"class_labels_classifier", "bbox_head.fc_cls"),
    (r"bbox_predictor\.layers\.0", "bbox_head.reg_ffn.layers.0.0"),
    (r"bbox_predictor\.layers\.1", "bbox_head.reg_ffn.layers.1"),
    (r"bbox_predictor\.layers\.2", "bbox_head.fc_reg"),
]


def as_mmdet(stored: dict[str, Tensor]) -> dict[str, Tensor]:
    """Weights of anything else come back renamed at most, and then fit no DETR."""
    weights = {}
    for name, tensor in stored.items():
        for pattern, replacement in _RENAMED:
            name = re.sub(pattern, replacement, name)
        weights[name] = tensor
    for name in [name for name in weights if "q_proj." in name]:
        parts = [weights.pop(name.replace("q_proj", f"{x}_proj"), torch.empty(())) for x in "qkv"]
        if all(part.ndim and part.shape == parts[0].shape for part in parts):
            weights[name.replace("q_proj.", "in_proj_")] = torch.cat(parts)
    classes = [row for row in range(92) if row not in _UNUSED_COCO_IDS]  # 80, then the background
    for name in weights.keys() & {"bbox_head.fc_cls.weight", "bbox_head.fc_cls.bias"}:
        if weights[name].shape[:1] == (92,):
            weights[name] = weights[name][classes]
    return weights
