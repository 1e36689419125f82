import random
from contextlib import suppress
from pathlib import Path

import pytest
import torch

from mmps.errors import UserError
from mmps.model_file import read_checkpoint


def saved(content, path):
    torch.save(content, path, _use_new_zipfile_serialization=False)
    return path


@pytest.fixture
def weights():
    table = torch.randn(5, 7)
    state = torch.nn.BatchNorm1d(3).state_dict()
    state.update(table=table, view=table[1:, 2::2].T, empty=torch.ones(0, 2))
    state.update(half=table.half(), flags=table > 0, parameter=torch.nn.Parameter(table * 2))
    return state


@pytest.mark.parametrize("bare", [True, False])
def test_what_torch_wrote_comes_back(weights, bare, tmp_path):
    meta, optimizer = {"CLASSES": ("人",)}, {"state": {0: torch.ones(3).double()}}
    whole = weights if bare else {"meta": meta, "optimizer": optimizer, "state_dict": weights}
    read = read_checkpoint(saved(whole, tmp_path / "m.pth"))
    torch.testing.assert_close(read["state_dict"], weights, rtol=0, atol=0)
    assert read["meta"] == ({} if bare else meta)


def test_nothing_that_it_names_is_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    with pytest.raises(UserError, match="could run code"):
        read_checkpoint(saved({"a": Touch()}, tmp_path / "m.pth"))
    assert not (tmp_path / "ran").exists()


def test_a_cut_file_is_named_and_a_spoilt_one_gives_no_traceback(weights, tmp_path):
    path, rng = saved(weights, tmp_path / "m.pth"), random.Random(0)
    content = path.read_bytes()
    for place in rng.sample(range(len(content)), 300):
        path.write_bytes(content[:place])
        with pytest.raises(UserError, match=r"m\.pth"):
            read_checkpoint(path)
        path.write_bytes(content[:place] + rng.randbytes(1) + content[place + 1 :])
        with suppress(UserError):
            read_checkpoint(path)
