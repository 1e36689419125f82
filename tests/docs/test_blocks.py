"""Every code block of the manual is run, or its command is in ``commands.NOT_RUN``."""

import functools
import inspect
import itertools
import json
import re
import shutil
from pathlib import Path

import pytest
import torchvision
from mmengine.config import Config
from mmengine.registry import MODELS, DefaultScope
from PIL import Image

import mmps.toolbox.config
import salr.features
import sipn.datasets.drawn
from sipn.datasets.conversion import read_sources
from sipn.datasets.sources.annotations import Options
from tests.docs import commands, stand_ins
from tests.docs.pages import PAGES, Block, blocks, code_spans
from tests.sipn.starter import conftest as starter

# For this module only, since the small starter patches the real one.
downloads, small_starter = (
    pytest.fixture(inspect.unwrap(fixture), scope="module")
    for fixture in (starter.downloads, starter.small_starter)
)


@pytest.fixture(scope="module")
def files(drawn, model_file, downloads, tmp_path_factory):
    root = tmp_path_factory.mktemp("stand_ins")
    with DefaultScope.overwrite_default_scope("mmdet"):
        stand_ins.write_files(root, drawn, model_file)
    (root / "weights").symlink_to(downloads)
    return root


@pytest.fixture
def scratch(files, model_file, small_starter, tmp_path, monkeypatch):
    """A reader's folder, with no checkout, in which all that they train is small."""
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "reader", symlinks=True))
    read, draw = mmps.toolbox.config.read_config, sipn.datasets.drawn.write_drawn_dataset
    resnet = torchvision.models.resnet
    for module, name, value in [
        (mmps.toolbox.config, "read_config", lambda *a, **k: shrunk(read(*a, **k))),
        (sipn.datasets.drawn, "write_drawn_dataset", lambda out, seed, *_: draw(out, seed, 8, 6)),
        (salr.features, "load_pretrained", lambda *_: None),
        (torchvision.models, "resnet50", lambda: resnet.ResNet(resnet.BasicBlock, [1] * 4)),
    ]:
        monkeypatch.setattr(module, name, value)
    shrunk = functools.partial(stand_ins.shrunk, model_file=model_file)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)])
def test_a_pages_blocks_run_in_their_order(page, scratch, monkeypatch):
    if page == "docs/onnx.md":
        pytest.importorskip("onnxruntime")
    names = stand_ins.given_names(page)
    typed = " ".join(block.text for block in blocks(page) if block.language == "sh").split()
    for flag, folder in itertools.pairwise(typed):
        if flag in commands.OUTPUTS and Path(folder).is_dir():  # the page makes this one itself
            shutil.rmtree(folder)
    for block in blocks(page):
        monkeypatch.setattr(DefaultScope, "_instance_dict", {})  # as in a new process
        follow(block, names, typed)
    for span in code_spans(page):  # such as found/report.html
        if re.fullmatch(r"[a-z_]+/[a-z_/]+\.\w+", span) and Path(span.partition("/")[0]).is_dir():
            assert Path(span).is_file()


@pytest.mark.parametrize(
    ("language", "text", "complaint"),
    [
        ("sh", "mmps configs --all", "ended with: 2"),
        ("sh", "mmps train configs/sipn_demo.py", "no config"),
        ("sh", "srun mmps train sipn_prw --launcher condor", "ended with: 2"),
        ("sh", "torchrun -m mmps_tools.train sipn_gone", "no config"),
        ("sh", "python benchmarks/sampler.py --fast", "ended with: 2"),
        ("sh", 'pip install ".[everything]"', "everything"),
        ("sh", "ls videos", "NOT_RUN"),
        ("sh", "mmps configs && ls", "one command a line"),
        ("python", "from sipn.ops import Gone", "Gone"),
        ("python", '_base_ = "mmps::sipn_demo.py"', "names its file"),
        ("text", "mmps train sipn_prw", "a command"),
        ("", "mmps train sipn_prw", "language"),
    ],
)
def test_a_block_that_has_rotted_or_would_not_be_run_fails(
    language, text, complaint, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(Exception, match=complaint):
        follow(Block("page.md", 1, language, text), {}, [])


def follow(block, names, typed):
    """Do with a block what its reader would. ``typed`` has the words of the page's commands."""
    print(f"\n{block.page}, line {block.line}")
    match block.language:
        case "sh":
            for line in commands.commands_in(block.text):
                commands.run(line)
        case "python" if named := re.match(r"# (\w+\.py)\n", block.text):
            Path(named[1]).write_text(block.text)
            if named[1] not in typed:
                use_config(named[1])
        case "python":
            assert "_base_" not in block.text, "A config starts with a comment that names its file."
            exec(compile("\n" * block.line + block.text, block.page, "exec"), names)
        case "csv":
            convert_table(block.text)
        case "json":
            json.loads(block.text)
        case "bibtex":
            entry = re.fullmatch(r"@\w+\{\w+((?:,\n +\w+ += \{[^{}]+\})+)\n\}\n", block.text)
            assert {"title", "author", "year"} <= set(re.findall(r"(\w+) +=", entry[1]))
        case "text":
            assert not re.search(r"^\W*(mmps|python|import) [a-z]", block.text, re.M), "a command"
        case _:
            raise AssertionError(f"Nothing tests a block in the language {block.language!r}.")


def use_config(name):
    """Train one of our configs. A plain one of the toolbox's has its data, so build its model."""
    cfg = Config.fromfile(name)
    if "runner_type" in cfg:
        commands.run(f"mmps train {name}")
    else:
        cfg.model.backbone.base_channels = 8
        with DefaultScope.overwrite_default_scope(cfg.default_scope):
            MODELS.build({**cfg.model, "_scope_": cfg.default_scope})


def convert_table(text):
    rows = text.splitlines()[1:]
    for image in (Path(row.partition(",")[0]) for row in rows):
        image.parent.mkdir(exist_ok=True)
        Image.new("RGB", (640, 480)).save(image)
    Path("labels.csv").write_text(text)
    marked = read_sources("csv", [Path("labels.csv")], Options())
    assert sum(len(scene.people) for scene in marked.scenes()) == len(rows)
