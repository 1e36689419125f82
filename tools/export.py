#!/usr/bin/env python3
"""Write a whole model, from pixels to boxes and embeddings, as one ONNX file."""

import argparse
import sys
from pathlib import Path

from mmps.errors import UserError
from mmps_tools.cli import run
from sipn.starter.names import is_starter


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, metavar="MODEL", help="a model file or a checkpoint")
    parser.add_argument(
        "--out",
        type=Path,
        metavar="ONNX",
        help="the file to write (default: MODEL, ending in .onnx)",
    )
    args = parser.parse_args(argv)

    from mmps.files import atomic_path, writable_folder
    from sipn.search.runtime import is_exported, need_onnx

    if is_starter(args.model):
        raise UserError(
            "Give a model file, such as run/model.safetensors. A folder or the starter cannot be "
            "exported."
        )
    out = args.out or args.model.with_suffix(".onnx")
    if not is_exported(out) or out.is_dir():
        raise UserError(f"--out is {out}. Give the name of a file that ends in .onnx.")
    writable_folder(out.parent)
    need_onnx("onnxruntime")
    from sipn.search.onnx_export import export

    exported = export(args.model)
    with atomic_path(out) as partial:
        partial.write_bytes(exported)
    print(f"ONNX model: {out}")


if __name__ == "__main__":
    run(main, sys.argv[1:])
