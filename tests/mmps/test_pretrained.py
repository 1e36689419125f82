"""What we assume of the Hugging Face client, on a cache of our own and with no network."""

import huggingface_hub
import pytest
import torch
from safetensors.torch import save

from mmps.errors import UserError
from mmps.pretrained import load_pretrained
from tests.mmps.test_model_file import Payload

OLD, NEW = "a" * 40, "b" * 40


def weights(value):
    return save({"weight": torch.full((1, 1), float(value))})


def loaded(source):
    load_pretrained(layer := torch.nn.Linear(1, 1, bias=False), str(source))
    return layer.weight.item()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    folder = tmp_path / "models--own--net"
    for value, revision in enumerate([OLD, NEW]):
        (folder / "snapshots" / revision).mkdir(parents=True)
        (folder / "snapshots" / revision / "model.safetensors").write_bytes(weights(value))
    (folder / "refs").mkdir()
    (folder / "refs/main").write_text(NEW)
    return folder


def test_cached_weights_of_any_revision_need_no_request(cache, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", None)
    assert (loaded("own/net"), loaded(f"own/net@{OLD}")) == (1, 0)


def test_offline_a_partial_download_is_not_taken_for_weights(cache):
    (cache / "blobs").mkdir()
    (cache / "snapshots" / NEW / "model.safetensors").rename(cache / "blobs/0.incomplete")
    with pytest.raises(UserError, match=r"Cannot fetch .* own/net.*pretrained=FILE"):
        loaded("own/net")


def test_a_flag_names_no_weights():
    with pytest.raises(UserError, match="a file, or None"):
        load_pretrained(torch.nn.Linear(1, 1), False)


def test_a_damaged_copy_is_fetched_again(cache, monkeypatch):
    (path := cache / "snapshots" / NEW / "model.safetensors").write_bytes(weights(1)[:-1])

    def fetch(repository, name, revision, force_download):
        if force_download:
            path.write_bytes(weights(2))
        return path

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fetch)
    assert loaded("own/net") == 2


def test_a_name_that_is_no_repository_is_named(cache):
    with pytest.raises(UserError, match="a/b/c d"):
        loaded("a/b/c d")


def test_pretrained_weights_run_nothing(tmp_path):
    torch.save({"weight": Payload(tmp_path / "ran")}, tmp_path / "w.pth")
    with pytest.raises(UserError, match="could run code"):
        loaded(tmp_path / "w.pth")
    assert not (tmp_path / "ran").exists()
