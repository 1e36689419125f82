import pytest
import timm
import torch
from mmdet.registry import MODELS
from safetensors.torch import save_file

from benchmarks.examples import BACKBONES
from mmps.errors import UserError
from mmps.toolbox.config import apply_options, read_config
from sipn.models.timm_backbone import TimmBackbone
from tests.configs.small import small
from tests.conftest import CONFIGS
from tests.sipn.models.test_person_search import images, sample


def saved(name, folder):
    network = timm.create_model(name)
    network(torch.randn(2, 3, 64, 64))  # so that BatchNorm has statistics of its own
    save_file(network.state_dict(), folder / "w.safetensors")
    return network.eval(), str(folder / "w.safetensors")


# timm keeps the first's names, flattens the second's, and the third expects a mean of 0.5.
@pytest.mark.parametrize("name", ["resnet10t", "convnext_atto", "test_nfnet.r160_in1k"])
def test_the_maps_are_those_of_timms_whole_network(name, tmp_path):
    network, weights = saved(name, tmp_path)
    backbone = TimmBackbone(name, weights, strides=(8, 16), frozen_norm=True)
    backbone.init_weights()
    expected = []
    for stage in backbone.features.feature_info.module_name():
        network.get_submodule(stage).register_forward_hook(lambda *call: expected.append(call[2]))

    def normalised(mean, std):
        return (pixels - torch.tensor(mean)[:, None, None]) / torch.tensor(std)[:, None, None]

    pixels, own = torch.rand(2, 3, 64, 96), network.pretrained_cfg
    network(normalised(own["mean"], own["std"]))
    maps = backbone.train()(normalised([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    assert [level.shape[2:] for level in maps] == [(8, 12), (4, 6)]
    torch.testing.assert_close(list(maps), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", BACKBONES)
def test_each_backbone_config_trains_every_parameter(name):
    model = MODELS.build(small(name).model)
    model.init_weights()
    model.reid_head.oim_head.memory.reset(torch.tensor([10, 20]))
    total, _ = model.parse_losses(model.loss(images(), [sample([10, 20])]))
    total.backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in model.parameters())


@pytest.mark.parametrize("name", ["vgg16", "resnet34", "resnet50"])
def test_the_papers_single_pass_runs_on_each_of_its_backbones(name):
    cfg = read_config(CONFIGS / f"ablations/sipn_paper_{name}.py")
    options = ["pretrained=None", "frozen_norm=False", "model.train_cfg.rcnn.sampler.num=4"]
    model = MODELS.build(apply_options(cfg, options).model)
    model.roi_head.oim_head.memory.reset(torch.tensor([10, 20]))
    with torch.no_grad():
        total, _ = model.parse_losses(model.loss(images(), [sample([10, 20])]))
    assert total.isfinite()


def test_weights_are_fetched_for_training_only_and_never_silently_left_out(tmp_path):
    backbone = TimmBackbone("resnet10t.c3_in1k")  # the tests are offline
    with pytest.raises(UserError, match=r"Cannot fetch .* timm/resnet10t\.c3_in1k"):
        backbone.init_weights()
    with pytest.raises(UserError, match="do not fit"):
        TimmBackbone("resnet10t", saved("test_resnet", tmp_path)[1]).init_weights()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "hf-hub:timm/resnet18.a1_in1k"}, "timm has no model"),
        ({"name": "resnet18.no_such_tag"}, "no_such_tag"),
        ({"name": "resnet10t", "options": {"checkpoint_path": "a.pth"}}, "numbers and flags"),
        ({"name": "test_vit"}, r"strides \[16\], not \[4, 8, 16\]"),
        ({"name": "resnet10t", "out_channels": [8]}, "one number for each stride"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(UserError, match=message):
        TimmBackbone(**settings)
