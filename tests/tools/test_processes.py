"""Training and testing in real processes."""

import json
import signal
import sys

import numpy as np
import pytest
import torch

import mmps_tools.test
import mmps_tools.train
from mmps.errors import UserError
from tests.conftest import CONFIGS, DEMO
from tests.processes import ROOT, run_together

WATCHED = """
_base_ = {demo!r}
custom_imports = dict(imports=["sipn.register", "watching"])
custom_hooks = [dict(type="Watch", folder={folder!r}, kill_at={kill_at}), dict(type="EMAHook")]
model = dict(detector=dict(neck=dict(norm_cfg=dict(type="SyncBN"))))
env_cfg = dict(dist_cfg=dict(backend="nccl"))  # as mmdet's own configs say
train_dataloader = dict(batch_size=2)
train_cfg = dict(max_epochs=2)
"""


def watched(folder, kill_at=None):
    folder.mkdir()
    config = folder / "watched.py"
    config.write_text(WATCHED.format(demo=str(DEMO), folder=str(folder), kill_at=kill_at))
    return config


def agreed_states(folder, steps):
    states = [[torch.load(folder / f"{step}_{rank}.pt") for step in steps] for rank in (0, 1)]
    torch.testing.assert_close(*states, rtol=0, atol=0)
    tables = {state["memory.lookup_table"].numpy().tobytes() for state in states[0]}
    assert len(tables) == len(steps)
    return dict(zip(steps, states[0], strict=True))


def test_two_processes_keep_one_table_and_resume_after_a_kill(tiny, tmp_path):
    # Each rank has a work folder of its own, as on machines that share no disk.
    works = [tmp_path / "work 0", tmp_path / "work 1"]
    places = [["--data-root", tiny, "--work-dir", work] for work in works]

    # As Slurm starts them, with no supervisor that would end the survivor.
    train = [sys.executable, ROOT / "tools/train.py", watched(tmp_path / "killed", kill_at=5)]
    slurm = {"SLURM_NTASKS": 2, "SLURM_NODELIST": "localhost", "SLURM_LOCALID": 0}
    codes, output = run_together(
        *(
            ([*train, *place, "--launcher", "slurm"], slurm | {"SLURM_PROCID": rank})
            for rank, place in enumerate(places)
        )
    )
    assert codes == [1, -signal.SIGKILL], output
    killed = agreed_states(tmp_path / "killed", range(6))

    train = [ROOT / "tools/dist_train.sh", watched(tmp_path / "resumed"), 1, "--resume"]
    codes, output = run_together(
        *(([*train, *place], {"NNODES": 2, "NODE_RANK": rank}) for rank, place in enumerate(places))
    )
    assert codes == [0, 0], output
    resumed = agreed_states(tmp_path / "resumed", range(3, 7))
    torch.testing.assert_close(resumed[3], killed[3], rtol=0, atol=0)
    assert not list((tmp_path / "resumed").glob("0_*"))
    assert {"model.safetensors", "metrics.json"} <= {path.name for path in works[0].iterdir()}
    assert [path for path in works[1].rglob("*") if path.is_file()] == []


def test_three_processes_give_the_figures_of_one(trained, drawn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = [ROOT / "tools/dist_test.sh", DEMO, trained / "model.safetensors", 3]
    options = ["--data-root", drawn, "--work-dir", "work", "--out", "work/predictions.npz"]
    codes, output = run_together(([*command, *options], {}))
    assert codes == [0], output

    three, one = (
        json.loads((w / "metrics.json").read_text()) for w in (tmp_path / "work", trained)
    )
    assert one["search/mAP"] > 30
    # Where there is a GPU, the one process ran on it and rounded differently.
    assert three == pytest.approx(one, abs=3 if torch.cuda.is_available() else 1e-6)
    images = np.load("work/predictions.npz")["images"].tolist()
    assert len(images) == len(set(images)) == 40  # of which the sampler repeats two
    assert [path.name for path in tmp_path.iterdir()] == ["work"]


@pytest.mark.parametrize(
    ("arguments", "environment", "message"),
    [
        ([DEMO, "--launcher", "slurm"], {}, "that srun starts"),
        ([DEMO, "--launcher", "mpi"], {"OMPI_COMM_WORLD_LOCAL_RANK": "0"}, "MASTER_ADDR"),
        ([DEMO], {"TORCHELASTIC_RUN_ID": "x", "LOCAL_RANK": "1"}, "more processes than GPUs"),
        ([CONFIGS / "salr_viper.py"], {"TORCHELASTIC_RUN_ID": "x"}, "runs in one process"),
    ],
)
def test_a_launch_that_cannot_work_is_refused(
    arguments, environment, message, tmp_path, monkeypatch
):
    monkeypatch.setattr("os.environ", environment)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(UserError, match=message):
        mmps_tools.train.main([*map(str, arguments), "--work-dir", str(tmp_path)])


def test_several_processes_refuse_to_draw_a_share_of_the_images(tmp_path):
    with pytest.raises(UserError, match="in one process"):
        mmps_tools.test.main([str(DEMO), "m.pth", "--show-dir", str(tmp_path), "--launcher", "mpi"])
