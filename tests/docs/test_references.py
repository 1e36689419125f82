"""What the manual's prose names exists, and all that the commands take is in the manual."""

import functools
import pkgutil
import re
import shlex
from urllib.parse import urlsplit

import mmdet.models
import mmpretrain.models
import pytest

from mmps.errors import UserError
from mmps.shipped_configs import find_config
from mmps.toolbox.config import apply_options, read_config
from mmps_tools.cli import VERBS
from tests.docs.commands import check, parser_of
from tests.docs.pages import PAGES, ROOT, anchors, blocks, code_spans, links

CONFIGS = ("sipn_custom_cpu", "ablations/sipn_resnet50", "examples/faster_rcnn", "salr_viper")


def target_of(page, link):
    path = urlsplit(link).path
    return ((ROOT / page).parent / path if path else ROOT / page).resolve().relative_to(ROOT)


@functools.cache
def source_words():
    files = [file for name in ("projects", "benchmarks") for file in ROOT.glob(f"{name}/**/*.py")]
    return set(re.findall(r"\w+", " ".join(file.read_text(encoding="utf-8") for file in files)))


def fits(options, config):
    try:
        apply_options(read_config(config), options)
    except UserError:
        return False
    return True


@functools.cache
def flags_of(verb):
    return set(re.findall(r"(?:^  |, )(--[\w-]+)", parser_of(["mmps", verb]).format_help(), re.M))


@pytest.mark.parametrize("page", PAGES)
def test_links_and_anchors_resolve(page):
    for link in links(page):
        if not urlsplit(link).scheme:
            target, anchor = target_of(page, link), urlsplit(link).fragment
            assert (ROOT / target).exists(), link
            assert not anchor or anchor in anchors(target), link


def test_the_readme_leads_to_every_page_of_the_manual():
    listed = {target_of("README.md", link).as_posix() for link in links("README.md")}
    assert {page for page in PAGES if page.startswith("docs/")} <= listed


@pytest.mark.parametrize("page", PAGES)
def test_the_verbs_flags_files_configs_and_python_names_in_the_prose_exist(page):
    for span in code_spans(page):
        if command := re.match(r"mmps ([a-z]+)", span):
            assert command[1] in VERBS, span
            assert set(re.findall(r"--[\w-]+", span)) <= flags_of(command[1]), span
        elif re.match(r"(make|pip|python) ", span):
            check(shlex.split(span))
        elif re.fullmatch(r"(benchmarks|configs|projects|tests|tools|\.ci)/[\w./*]*", span):
            assert list(ROOT.glob(span.replace("NAME", "*"))), span
        elif re.fullmatch(r"(ablations/|examples/|sipn_|salr_)\w+", span):
            assert span == "sipn_crops" or find_config(span)  # the first is a model file's method
        elif re.fullmatch(r"(mmps|salr|sipn)(\.\w+)+", span):
            pkgutil.resolve_name(span)
        elif re.fullmatch(r"[A-Z]\w*[a-z]\w*", span):  # a class
            assert span in {*source_words(), *dir(mmdet.models), *dir(mmpretrain.models)}, span


@pytest.mark.parametrize("page", PAGES)
def test_the_options_in_the_prose_fit_a_shipped_config(page):
    for span in code_spans(page):
        if re.match(r"--cfg-options [a-z]|\w+\.[\w.]+=", span):
            options = span.removeprefix("--cfg-options ").split()
            assert any(fits(options, name) for name in CONFIGS), span


@pytest.mark.parametrize("verb", VERBS)
def test_each_verb_and_flag_is_in_the_manual(verb):
    shown = [*(block.text for page in PAGES for block in blocks(page))]
    text = " ".join(shown + [span for page in PAGES for span in code_spans(page)])
    assert f"mmps {verb}" in text
    flags = {flag for flag in flags_of(verb) if not flag.startswith("--no-")}
    assert flags - {"--help"} <= set(re.findall(r"--[\w-]+", text))
