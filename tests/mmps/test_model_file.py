import json
import os
import tarfile
import zipfile

import pytest
import torch
from safetensors.torch import save_file

from mmps.description import encode_description
from mmps.errors import UserError
from mmps.files import atomic_path
from mmps.model_file import (
    StoredModel,
    read_checkpoint,
    read_description,
    read_model,
    write_model,
)


class Payload:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_shared_and_channels_last_tensors_survive(tmp_path):
    weight = torch.randn(2, 3, 4, 4).to(memory_format=torch.channels_last)
    write_model(tmp_path / "m.safetensors", StoredModel({"a": weight, "b": weight}, {"x": [1]}))
    stored = read_model(tmp_path / "m.safetensors")
    assert torch.equal(stored.tensors["b"], weight)
    assert stored.description == {"x": [1], "format_version": 1}


def test_the_description_alone_is_read_from_either_kind_of_file(tmp_path):
    tensors, description = {"a": torch.ones(2)}, {"method": "sipn", "size": (1, 2)}
    write_model(tmp_path / "m.safetensors", StoredModel(tensors, description))
    meta = {"mmps": encode_description(description)}
    torch.save({"state_dict": tensors, "meta": meta}, tmp_path / "m.pth")
    for path in tmp_path.iterdir():
        assert read_description(path, "sipn") == description | {"format_version": 1}
        with pytest.raises(UserError, match="needs a salr one"):
            read_description(path, "salr")


@pytest.mark.parametrize("read", [read_model, read_description])
def test_a_pickle_payload_is_not_run(tmp_path, read):
    torch.save({"state_dict": {}, "meta": Payload(tmp_path / "ran")}, tmp_path / "m.pth")
    with pytest.raises(UserError, match="could run code"):
        read(tmp_path / "m.pth")
    assert not (tmp_path / "ran").exists()


def test_a_newer_format_is_refused(tmp_path):
    save_file({}, tmp_path / "m.safetensors", {"mmps": json.dumps({"format_version": 2})})
    with pytest.raises(UserError, match="newer mmps"):
        read_model(tmp_path / "m.safetensors")


@pytest.mark.parametrize("name", ["m.pth", "m.safetensors"])
@pytest.mark.parametrize("content", [None, b"", b"hello", b"PK\x03\x04cut short"])
def test_a_missing_or_damaged_file_is_named(tmp_path, name, content):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=name):
        read_model(tmp_path / name)


def test_damage_to_the_checksum_itself_does_not_turn_it_off(tmp_path):
    write_model(path := tmp_path / "m.safetensors", StoredModel({"a": torch.ones(2)}, {}))
    content = path.read_bytes()
    for word in (b"checksum", b"crc32"):
        path.write_bytes(content.replace(word, word.upper()))
        with pytest.raises(UserError, match="checksum"):
            read_model(path)


def test_bare_weights_are_not_a_model(tmp_path):
    torch.save({"weight": torch.ones(1)}, tmp_path / "m.pth")
    with pytest.raises(UserError, match="not an mmps model"):
        read_model(tmp_path / "m.pth")


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_path(tmp_path / "a") as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.filterwarnings("ignore")
def test_torchscript_and_tar_files_never_reach_the_loaders_that_old_torch_has_for_them(
    tmp_path, monkeypatch
):
    torch.save({}, tmp_path / "script.pth")
    with zipfile.ZipFile(tmp_path / "script.pth", "a") as archive:
        archive.writestr("script/constants.pkl", b"")  # by which torch knows TorchScript
    with tarfile.open(tmp_path / "tar.pth", "w") as archive:
        archive.addfile(tarfile.TarInfo("storages"))
    opened = []
    monkeypatch.setattr(torch.jit, "load", lambda *args, **kwargs: opened.append(args), False)
    monkeypatch.setattr(tarfile, "open", lambda *args, **kwargs: opened.append(args))
    for name in ("script.pth", "tar.pth"):
        with pytest.raises(UserError, match=name):
            read_checkpoint(tmp_path / name)
    assert not opened


@pytest.mark.parametrize("name", ["m.safetensors", "m.pth"])
def test_one_flipped_bit_in_a_weight_is_noticed(tmp_path, name):
    tensors, path = {"a": torch.full((4,), 1234.5)}, tmp_path / name
    write_model(tmp_path / "m.safetensors", StoredModel(tensors, {}))
    torch.save(
        {"state_dict": tensors, "meta": {"mmps": encode_description({})}}, tmp_path / "m.pth"
    )
    content = bytearray(path.read_bytes())
    content[content.index(tensors["a"].numpy().tobytes())] ^= 1
    path.write_bytes(content)
    assert read_description(path) == {"format_version": 1}  # which reads no weight
    with pytest.raises(UserError, match=f"{name} is damaged.*checksum"):
        read_model(path)
