import shutil

import pytest
import torch
from mmdet.registry import MODELS
from mmengine.config import ConfigDict

from mmps.errors import UserError
from mmps.pretrained import download
from mmps.toolbox.stored_config import checked_config
from sipn.search.runtime import open_runtime
from sipn.starter import assembly
from sipn.starter.assembly import description, starter_file
from sipn.starter.coco_detr import as_mmdet


@pytest.fixture
def empty_cache(small_starter, monkeypatch, tmp_path):
    monkeypatch.setattr(assembly.constants, "HF_ASSETS_CACHE", str(tmp_path / "cache"))
    small_starter.clear()


@pytest.mark.usefixtures("empty_cache")
def test_it_is_fetched_once_and_a_folder_gives_the_same_model(small_starter, downloads):
    names = ["starter", "Starter", downloads]
    assert len({open_runtime(name, "cpu", None).fingerprint for name in names}) == 1
    assert small_starter == ["facebook/detr-resnet-50", "timm/resnet50.tv_in1k"]


@pytest.mark.usefixtures("empty_cache")
def test_a_folder_of_results_called_starter_is_not_taken_for_weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "starter").mkdir()
    assert starter_file("starter").is_file()


@pytest.mark.usefixtures("empty_cache")
def test_offline_the_error_names_both_models_and_where_to_put_them(monkeypatch):
    monkeypatch.setattr(assembly, "download", download)
    monkeypatch.setattr(assembly.constants, "HF_HUB_CACHE", assembly.constants.HF_ASSETS_CACHE)
    wanted = r"facebook/detr-resnet-50.*FOLDER/resnet50.tv_in1k/model.safetensors.*FOLDER in place"
    with pytest.raises(UserError, match=wanted):
        starter_file("starter")


@pytest.mark.usefixtures("empty_cache")
def test_a_folder_with_the_wrong_files_is_named(downloads, tmp_path):
    with pytest.raises(UserError, match=r"is a folder.*has to hold"):
        starter_file(tmp_path)
    for name in ("detr-resnet-50", "resnet50.tv_in1k"):
        shutil.copytree(downloads / "resnet50.tv_in1k", tmp_path / name)
    with pytest.raises(UserError, match=r"not the model\.safetensors of facebook"):
        starter_file(tmp_path)


def test_the_real_recipe_may_be_stored_and_its_projection_never_changes():
    settings = checked_config(description(), "starter").model
    settings.detector.encoder.num_layers = settings.detector.decoder.num_layers = 1
    model = MODELS.build(ConfigDict(settings)).eval()
    projection = model.reid_head.projection
    assert projection.shape == (3968, 1024)
    assert projection[0, :10].tolist() == [-1, 1, 1, -1, 1, 1, 1, 1, 1, 1]  # MT19937, seed 0
    with torch.no_grad():
        (features,) = model.extract_feat(torch.randn(1, 3, 64, 96))
    assert features.shape == (1, 256, 2, 3) and features.dtype == torch.float32


def test_attention_is_joined_as_torch_packs_it_and_people_become_class_0():
    layer = "model.decoder.layers.0.encoder_attn"
    stored = {f"{layer}.{part}_proj.weight": torch.randn(8, 8) for part in ("k", "v", "q", "out")}
    stored["class_labels_classifier.bias"] = torch.arange(92.0)
    weights = as_mmdet(stored)
    classes = weights.pop("bbox_head.fc_cls.bias")
    assert (len(classes), classes[0], classes[-1]) == (81, 1, 91)  # COCO's id 1 is person

    attention = torch.nn.MultiheadAttention(8, 1, bias=False)
    attention.load_state_dict({k.partition("cross_attn.attn.")[2]: v for k, v in weights.items()})
    tokens = torch.randn(5, 8)
    q, k, v = (tokens @ stored[f"{layer}.{part}_proj.weight"].T for part in "qkv")
    expected = (q @ k.T / 8**0.5).softmax(dim=1) @ v @ stored[f"{layer}.out_proj.weight"].T
    torch.testing.assert_close(attention(tokens, tokens, tokens)[0], expected, atol=1e-3, rtol=1e-3)


@pytest.mark.usefixtures("empty_cache")
def test_a_damaged_copy_is_made_again():
    path = starter_file("starter")
    path.write_bytes(path.read_bytes()[:9999])
    assert open_runtime("starter", "cpu", None).adapts
