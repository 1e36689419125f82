#!/usr/bin/env python3
"""Describe the installed stack, try what should work on it, and say how to mend what does not."""

import argparse
import json
import platform
import subprocess
import sys
from importlib import metadata
from typing import Any

from mmps import __version__
from mmps.errors import UserError
from mmps.toolbox import probes, remedies
from mmps_tools.cli import run

PACKAGES = (
    *("torch", "torchvision", "numpy", *remedies.MMCV_PACKAGES, "mmengine", "mmengine-lite"),
    *("mmdet", "mmpretrain", "opencv-python", "opencv-python-headless", "av", "timm"),
    *("transformers", "onnxruntime"),
)


def main(argv: list[str]) -> None:
    argparse.ArgumentParser(description=__doc__).parse_args(argv)
    versions = {n: found.version for n in PACKAGES for found in metadata.distributions(name=n)}
    print(f"mmps {__version__}, Python {platform.python_version()}, {platform.platform()}")
    print(*(f"  {name} {version}" for name, version in versions.items()), "", sep="\n", flush=True)

    fixes = [remedies.remedy_for_packages(versions)]
    is_sound = not fixes[0]
    for name, outcome in _outcomes().items():
        may_lack = name in probes.OPTIONAL or outcome.get("absent")
        verdict = "ok" if outcome["works"] else "absent" if may_lack else "FAILS"
        note = outcome["note"].strip().partition("\n")[0][:160]
        print(f"{verdict:<7}{name}{f': {note}' * bool(note)}")
        if not outcome["works"]:
            fix = outcome.get("remedy") or remedies.remedy_for(outcome["note"]) or ""
            fixes.append(fix.removesuffix(remedies.ASK_THE_DOCTOR))
        is_sound &= verdict != "FAILS"
    for fix in filter(None, dict.fromkeys(fixes)):
        print(f"\n{fix}")
    if not is_sound:
        raise UserError("The install is broken. Mend it as above, or start a new environment.")


def _outcomes() -> dict[str, dict[str, Any]]:
    outcomes: dict[str, dict[str, Any]] = {}
    while waiting := [name for name in probes.PROBES if name not in outcomes]:
        command = [sys.executable, "-m", probes.__name__, *waiting]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        done = [json.loads(line) for line in result.stdout.splitlines() if line.startswith('{"')]
        crash = {"works": False, "note": f"Python crashed. {result.stderr[-300:]}"}
        outcomes |= dict(zip(waiting, [*done, crash], strict=False))
    return outcomes


if __name__ == "__main__":
    run(main, sys.argv[1:])
