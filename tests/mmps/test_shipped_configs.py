import re
from pathlib import Path

import pytest

import mmps_tools.configs
from mmps.errors import UserError
from mmps.shipped_configs import find_config, summary
from mmps.toolbox.config import read_config
from tests.conftest import CONFIGS


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", ["salr_viper_paper", "ablations/claim_pst", "examples/detr"])
@pytest.mark.parametrize("suffix", ["", ".py"])
def test_a_shipped_config_needs_no_path(name, suffix):
    Path(name).mkdir(parents=True)  # such as its work folder
    assert find_config(name + suffix).samefile(CONFIGS / f"{name}.py")


@pytest.mark.parametrize("given", ["sipn_demo", "sipn_demo.py"])
def test_the_users_own_file_comes_first_and_may_inherit_by_name(given):
    Path("sipn_demo.py").write_text('_base_ = "mmps::sipn_demo"\ntrain_cfg = dict(max_epochs=99)')
    cfg = read_config(given)
    assert cfg.train_cfg.max_epochs == 99 and cfg.model.type == "PersonSearch"


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("salr_vipr_paper", "salr_viper_paper"),
        ("SIPN-PRW", "sipn_prw"),
        ("detr", "examples/detr"),
        ("configs/sipn_prw_cpu.py", "sipn_prw_cpu"),
    ],
)
def test_a_near_name_is_suggested_and_never_taken(given, meant):
    with pytest.raises(UserError, match=rf"no config {given}\. Did you mean {meant}\?"):
        find_config(given)


def test_every_whole_config_is_listed(capsys):
    mmps_tools.configs.main([])
    listed = capsys.readouterr().out.partition("\n\n")[0].splitlines()
    files = {path for path in CONFIGS.rglob("*.py") if not re.search("_base_|__init__", str(path))}
    assert {CONFIGS / f"{line.split()[0]}.py" for line in listed} == files


def test_a_summary_is_the_first_sentence_however_it_wraps():
    Path("c.py").write_text("# As sipn_prw.py at 0.5,\n# on a CPU. More.\nx = 1\n# Later.")
    assert summary(Path("c.py")) == "As sipn_prw.py at 0.5, on a CPU."
