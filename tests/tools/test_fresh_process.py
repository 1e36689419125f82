"""What only a new interpreter shows: what is imported, what can be missing, and what is printed."""

import configparser
import importlib.util
import json
import shlex
import subprocess
import sys

import matplotlib.font_manager  # noqa: F401  (the first import anywhere says that it builds a cache)
import pytest

from mmps.toolbox.remedies import TOOLBOX
from mmps_tools.cli import VERBS
from sipn.datasets.prw import read_prw
from tests.configs.small import small
from tests.conftest import CONFIGS
from tests.docs.commands import parser_of
from tests.tools.test_salr_commands import SHORT, write_dataset
from tests.videos import Walks, write_video

HAS_ONNX = bool(importlib.util.find_spec("onnxruntime"))  # which Python 3.15 has not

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
    needing += [["export", "m.safetensors"]] * HAS_ONNX
    commands = [["configs"], ["draw", "d", "--train-frames=4", "--test-frames=4"], *needing]
    result = mmps(tmp_path, commands, ["mmengine", "mmcv", "mmdet", "mmpretrain", "cv2"])
    assert "sipn_prw_paper" in result.stdout and "Drew 8" in result.stdout
    advice = [shlex.split(line.partition("Run: ")[2]) for line in result.stderr.splitlines()]
    assert advice == [[sys.executable, "-m", "pip", "install", *TOOLBOX]] * len(needing)


def test_a_normal_run_prints_no_warning(tmp_path, tiny, model_file):
    walks = Walks()
    write_video(tmp_path / "walks.mp4", map(walks.frame, range(40)), walks.times[:40])
    viper = write_dataset(tmp_path / "viper", "viper")
    rows = [
        f"{scene.name},{key},{','.join(map(str, box))}"
        for scene in read_prw(tiny, "train")
        for key, box in zip(scene.people.keys, scene.people.boxes, strict=True)
    ]
    (tmp_path / "a.csv").write_text("\n".join(["image,person_id,x1,y1,x2,y2", *rows]))
    # RTMDet and `mmdet::` bring out the toolbox's own warnings.
    small("rtmdet").dump(tmp_path / "small.py")
    (tmp_path / "own.py").write_text(
        '_base_ = ["mmps::_base_/any_detector.py", "mmdet::_base_/models/retinanet_r50_fpn.py"]'
    )
    data, box = ["--data-root", tiny], (tiny / "query_box.txt").read_text().split()
    found = ["--out-dir", "found", "--gallery"]
    salr = ["--data-root", viper, "--work-dir", "salr", "--cfg-options", *SHORT]
    commands = [
        ["check", "own.py", *data],
        ["train", "small.py", *data, "--work-dir", "work"],
        ["test", "sipn_demo", model_file, *data, "--out", "p.npz", "--show-dir", "shown"],
        ["evaluate", "sipn_demo", "p.npz", *data, "--out", "figures.json"],
        ["convert", "csv", "a.csv", "--images", tiny, "--test=0", "--out", "converted"],
        ["index", model_file, "walks.mp4", "--out", "i.db"],
        ["search", model_file, tiny / "query.jpg", "--box", *box, *found, "i.db"],
        ["label", "i.db", "--out", "labelled"],
        *[["export", model_file, "--out", "model.onnx"]] * HAS_ONNX,
        ["train", "salr_viper_paper", *salr],
        ["search", "salr/model.safetensors", viper / "cam_a/000_45.bmp", *found, viper],
    ]
    result = mmps(tmp_path, commands)
    assert result.stderr == ""
    assert "warn" not in result.stdout.replace(str(tmp_path), "").lower()
    assert len(result.stdout.splitlines()) < 20 * len(commands)
