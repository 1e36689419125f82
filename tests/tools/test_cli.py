import subprocess
import sys

INTERRUPTED_IN_A_DESTRUCTOR = """
import signal, time
from mmps_tools.cli import run

class Slow:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

def verb(argv):
    Slow()
    for _ in range(3000):
        time.sleep(0.01)

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
run(verb, [])
"""


def test_ctrl_c_inside_a_destructor_still_ends_the_command():
    command = [sys.executable, "-c", INTERRUPTED_IN_A_DESTRUCTOR]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (130, "Interrupted.\n")
