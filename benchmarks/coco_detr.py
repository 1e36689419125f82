"""Rewrite the COCO weights of facebook/detr-resnet-50 as a checkpoint of mmdet's DETR.

That gives a real stock checkpoint, for load_from, to anyone who cannot reach OpenMMLab's host.
"""

import argparse
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from mmps.files import atomic_path
from sipn.starter.coco_detr import as_mmdet


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the .pth file to write")
    out = parser.parse_args().out
    stored = load_file(hf_hub_download("facebook/detr-resnet-50", "model.safetensors"))
    with atomic_path(out) as partial:
        torch.save({"state_dict": as_mmdet(stored)}, partial)


if __name__ == "__main__":
    main()
