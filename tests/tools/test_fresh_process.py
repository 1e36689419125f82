"""What only a new interpreter shows: what is imported, what can be missing, and what is printed."""

import configparser
import json
import shlex
import subprocess
import sys

import matplotlib.font_manager  # noqa: F401  (the first import anywhere says that it builds a cache)
import pytest

from mmps.toolbox.remedies import TOOLBOX
from mmps_tools.cli import VERBS
from tests.conftest import CONFIGS
from tests.docs.commands import parser_of

PROGRAM = """
import json, sys
hidden, commands = json.loads(sys.argv[1])
sys.modules.update(dict.fromkeys(hidden))
from mmps_tools.cli import main
for command in commands:
    sys.argv[1:] = command
    try:
        main()
    except SystemExit as stop:
        if stop.code:
            print(stop.code, file=sys.stderr)
"""


def mmps(folder, commands, hidden=()):
    """Run commands in turn in one process, to which the ``hidden`` packages are not installed."""
    argument = json.dumps([hidden, commands], default=str)
    command = [sys.executable, "-c", PROGRAM, argument]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


def test_help_imports_nothing_slow(tmp_path):
    slow = ["torch", "mmengine", "mmcv", "cv2", "scipy", "sklearn", "matplotlib", "av", "timm"]
    slow += ["huggingface_hub", "onnxruntime", "jinja2"]
    result = mmps(tmp_path, [[], ["--help"], *([verb, "--help"] for verb in VERBS)], slow)
    assert result.stderr == ""
    assert result.stdout.count("usage: mmps") == len(VERBS) + 2


@pytest.mark.parametrize("verb", VERBS)
def test_help_explains_every_argument(verb):
    assert [each.dest for each in parser_of(["mmps", verb])._actions if not each.help] == []


def test_without_the_toolbox_a_command_works_or_names_the_extras_packages(tmp_path, tiny):
    setup = configparser.ConfigParser()
    setup.read(CONFIGS.parent / "setup.cfg")
    assert list(TOOLBOX) == setup["options.extras_require"]["toolbox"].split()

    needing = [["train", "sipn_demo"], ["evaluate", "sipn_demo", "p.npz", "--out", "m.json"]]
    needing += [["export", "m.safetensors"]]
    commands = [["configs"], ["draw", "d", "--train-frames=4", "--test-frames=4"], *needing]
    result = mmps(tmp_path, commands, ["mmengine", "mmcv", "mmdet", "mmpretrain", "cv2"])
    assert "sipn_prw_paper" in result.stdout and "Drew 8" in result.stdout
    advice = [shlex.split(line.partition("Run: ")[2]) for line in result.stderr.splitlines()]
    assert advice == [[sys.executable, "-m", "pip", "install", *TOOLBOX]] * len(needing)
