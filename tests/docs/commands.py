"""Running the manual's shell commands in this process."""

import argparse
import configparser
import gc
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch.distributed.run

from mmps.shipped_configs import find_config
from mmps_tools import cli
from tests.docs.pages import ROOT

#: The only commands that are not run, and why. The arguments of ours are still checked.
NOT_RUN = {
    r"(pip|conda|apt-get|hf) |python3? -m (pip|venv) |source ": "installs or downloads",
    r"make (?!demo$)": "installs, or runs these tests",
    r"torchrun |tools/dist_": "needs several processes, which test_processes.py starts",
    r"srun |mpirun ": "needs a cluster",
    r"python (-m )?benchmarks[./]": "takes minutes, most of them on real data",
    r"mmps doctor$": "starts an interpreter, and test_smoke.py runs it",
}
OUTPUTS = ("--out", "--out-dir", "--work-dir", "--show-dir")


def commands_in(text):
    """Split a block into commands, refusing what only a real shell could run."""
    for line in text.replace("\\\n", " ").splitlines():
        words = shlex.shlex(line, posix=True, punctuation_chars="|&;<>")
        words.whitespace_split = True
        if words := list(words):
            assert all(word.strip("|&;<>") for word in words), f"Write one command a line: {line}"
            yield line


def run(line):
    """Run a command and see that it wrote its outputs, or check it if it is in ``NOT_RUN``."""
    print(f"$ {line}")
    words = _expanded(line)
    while re.match(r"[A-Z_]+=", words[0]):
        words.pop(0)
    if any(re.match(pattern, shlex.join(words)) for pattern in NOT_RUN):
        check(words)
    elif words == ["make", "demo"]:
        for step in commands_in(_recipe("demo").replace(".venv/bin/", "")):
            run(step)
    else:
        _call(words)
        for flag in set(OUTPUTS) & set(words):
            assert Path(words[words.index(flag) + 1]).exists(), f"Nothing was written to {flag}"


def parser_of(words):
    """Return the parser of one of our commands, which stops before it reads its arguments."""
    return _until_parsed(words, lambda parse, parser, *args: parser)


def _expanded(line):
    """Have bash undo the quotes and expand the patterns, as it would for a reader."""
    printed = subprocess.run(
        ["bash", "-c", f"printf '%s\\0' {line}"], stdout=subprocess.PIPE, text=True, check=True
    )
    return printed.stdout.split("\0")[:-1]


def _recipe(target):
    command = ["make", "--dry-run", "--no-print-directory", "--assume-old=install", target]
    return subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout


def _call(words):
    """Call ``mmps`` as if installed with no checkout, or ``python SCRIPT`` as if in one."""
    program, *arguments = words
    assert program in ("mmps", "python"), f"Run {program} here, or give NOT_RUN the reason."
    thresholds = gc.get_threshold()
    with pytest.MonkeyPatch.context() as patch, mock.patch.dict(os.environ):
        try:
            if program == "mmps":
                patch.setattr(sys, "argv", list(words))
                cli.main()
            else:
                _script(arguments, patch)
        except SystemExit as stop:
            if choice := re.search(r"Choose one:\s+1: (--box .*)", str(stop.code)):
                return _call([*words, *choice[1].split()])  # as the README tells its reader to
            assert not stop.code, f"{shlex.join(words)} ended with: {stop.code}"
        finally:
            gc.set_threshold(*thresholds)


def _script(words, patch):
    if words[0] == "-m":
        patch.setattr(sys, "argv", words[1:])
        runpy.run_module(words[1], run_name="__main__")
        return
    script = ROOT / words[0]
    in_checkout = [str(ROOT / word) if word.startswith("configs/") else word for word in words]
    patch.setattr(sys, "argv", in_checkout)
    # A script may import its neighbours, whose names other modules also have.
    patch.setattr(sys, "path", [str(script.parent), *sys.path])
    neighbours = [path.stem for path in script.parent.glob("*.py")]
    others = {name: sys.modules.pop(name) for name in neighbours if name in sys.modules}
    try:
        runpy.run_path(str(script), run_name="__main__")
    finally:
        for name in neighbours:
            sys.modules.pop(name, None)
        sys.modules.update(others)


def check(words):
    """Check the arguments of a command, as far as they are ours, without running it."""
    program, *arguments = words
    if program == "make":
        for target in arguments:
            _recipe(target)
    elif "pip" in words[:3]:
        setup = configparser.ConfigParser()
        setup.read(ROOT / "setup.cfg")
        for extras in re.findall(r"\[([\w,]+)\]", " ".join(arguments)):
            assert set(extras.split(",")) <= set(setup["options.extras_require"]), words
    elif program == "torchrun":
        launch = torch.distributed.run.parse_args(arguments)
        script = launch.training_script
        inner = script.replace("_tools.", " ").split() if launch.module else ["python", script]
        check([*inner, *launch.training_script_args])
    elif program in ("srun", "mpirun"):
        check(words[words.index("mmps") :])
    elif script := re.fullmatch(r"tools/dist_(\w+)\.sh", program):
        assert (ROOT / program).is_file()
        assert arguments.pop({"train": 1, "test": 2}[script[1]]).isdigit()  # the processes
        check(["mmps", script[1], *arguments])
    elif program == "mmps" or (program == "python" and "venv" not in arguments):
        parsed = _until_parsed(words, lambda parse, *args: parse(*args))
        if config := getattr(parsed, "config", None):
            find_config(config)


class _Parsed(Exception):
    pass


def _until_parsed(words, result):
    """Call a command until it parses its arguments, and return ``result(parse, parser, ...)``."""

    def stopping(parse):
        def stop(parser, *args):
            if parser.prog == "mmps":  # which only picks the verb
                return parse(parser, *args)
            raise _Parsed(result(parse, parser, *args))

        return stop

    with pytest.MonkeyPatch.context() as patch, pytest.raises(_Parsed) as stopped:
        for name in ("parse_args", "parse_intermixed_args"):
            parse = getattr(argparse.ArgumentParser, name)
            patch.setattr(argparse.ArgumentParser, name, stopping(parse))
        _call(words)
    return stopped.value.args[0]
