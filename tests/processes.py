"""Starting real processes that meet over gloo, on loopback."""

import os
import socket
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def run_together(*processes, timeout=300):
    """Run each (command, environment) at once. Return their exit codes and all their output."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    shared = os.environ | {
        "CUDA_VISIBLE_DEVICES": "",  # there are more ranks than GPUs
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": port,
        "PORT": port,
        "OMP_NUM_THREADS": "1",
        "PYTHON": sys.executable,
        "PYTHONPATH": os.pathsep.join(
            [str(ROOT / "tests/tools"), os.environ.get("PYTHONPATH", "")]
        ),
    }
    started = [
        subprocess.Popen(
            list(map(str, command)),
            env=shared | {name: str(value) for name, value in own.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for command, own in processes
    ]
    try:
        output = "".join(process.communicate(timeout=timeout)[0] for process in started)
    finally:
        for process in started:
            process.terminate()  # which torchrun passes on
    return [process.returncode for process in started], output
