#!/usr/bin/env python3
"""List the shipped configs. Any verb that takes a CONFIG takes one of these names."""

import argparse
import sys

from mmps.shipped_configs import shipped_configs, shipped_folder, summary
from mmps_tools.cli import run


def main(argv: list[str]) -> None:
    argparse.ArgumentParser(description=__doc__).parse_args(argv)
    configs = shipped_configs()
    width = max(map(len, configs))
    for name, path in configs.items():
        print(f"{name:<{width}}  {summary(path)}")
    print(f"\nThey are in {shipped_folder()}.")
    print('To change one, use --cfg-options, or start your own file with _base_ = "mmps::NAME.py".')


if __name__ == "__main__":
    run(main, sys.argv[1:])
