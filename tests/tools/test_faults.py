import subprocess
import sys

import pytest

from tests.processes import ROOT


@pytest.mark.skipif(sys.platform != "linux", reason="it forks, and gives up Linux's capabilities")
def test_kills_full_disks_and_second_writers_lose_nothing(model_file):
    # A process of its own, since this one's threads would not survive a fork.
    command = [sys.executable, ROOT / "benchmarks/kills.py", model_file, "--aimed"]
    # Export and check each write one file, in the way that test_files.py holds.
    command += ["--commands", "train", "resume", "salr", "test", "evaluate", "convert", "index"]
    command += ["search", "label", "draw", "--kills=20", "--others=10"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert "30 faults did no harm, and 0 did." in result.stdout, result.stdout + result.stderr
