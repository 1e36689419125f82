"""Weights for mmdet's own parts, checked before they are used."""

import re
from typing import Any

from mmengine.registry import WEIGHT_INITIALIZERS
from torch import nn

from mmps.errors import UserError
from mmps.pretrained import load_pretrained


@WEIGHT_INITIALIZERS.register_module()
class StrictPretrained:
    """An ``init_cfg`` that fills every weight of its module, or raises.

    mmengine's ``Pretrained`` unpickles freely, and only warns of weights that do not fit.
    """

    def __init__(self, pretrained: str | None) -> None:
        self.pretrained = pretrained

    def __call__(self, module: nn.Module) -> None:
        if self.pretrained is not None:
            if getattr(module, "style", None) == "caffe" and self.pretrained.startswith("timm/"):
                raise UserError(
                    f"This ResNet is caffe-style, and {self.pretrained} is not. Name a "
                    "pytorch-style config, or pass --cfg-options load_from=CHECKPOINT."
                )
            # A classifier of mmpretrain's holds its backbone under that name.
            load_pretrained(module, self.pretrained, lambda name: name.removeprefix("backbone."))
            for child in module.children():
                child.is_init = True  # type: ignore[assignment]  # or each would then reset itself
        elif getattr(module, "norm_eval", False) or getattr(module, "frozen_stages", -1) >= 0:
            raise UserError(
                f"A {type(module).__name__} with no pretrained weights has nothing to freeze. Set "
                "`pretrained`, or pass --cfg-options norm_eval=False frozen_stages=-1."
            )


def check_resnet_style(meta: dict[str, Any], backbone: nn.Module, source: str) -> None:
    """Refuse the other style of ResNet, whose weights have the same shapes and give nonsense."""
    texts = [text for key in ("cfg", "config") if isinstance(text := meta.get(key), str)]
    stored = re.search(r"style='(\w+)'", "".join(texts))
    if stored and stored[1] != (style := getattr(backbone, "style", stored[1])):
        raise UserError(
            f"{source} holds a {stored[1]}-style ResNet, and the config's is {style}-style. "
            "Name the config that it was trained with in stock_detector."
        )
