import pytest
import torch
import torchvision
from safetensors.torch import save_file

from mmps.errors import UserError
from sipn.models.densenet import DenseNetSharedHead, SIPNDenseNet

SMALL = {"block_layers": (2, 2, 2, 2), "growth_rate": 8}


@pytest.fixture
def reference(tmp_path):
    network = torchvision.models.DenseNet(8, (2, 2, 2, 2), 16)
    network(torch.randn(2, 3, 64, 64))  # so that BatchNorm has statistics of its own
    save_file(network.state_dict(), tmp_path / "w.safetensors")
    return network.eval(), str(tmp_path / "w.safetensors")


@pytest.mark.parametrize("stem_pool", [True, False])
def test_densenet_121_gives_512_channels_at_stride_16_and_then_1024(stem_pool):
    (features,) = SIPNDenseNet(stem_pool=stem_pool)(torch.randn(1, 3, 64, 96))
    assert features.shape == (1, 512, 4, 6)
    assert DenseNetSharedHead()(features).shape == (1, 1024, 4, 6)


def test_the_two_parts_are_torchvisions_network_less_one_pool(reference):
    network, weights = reference
    parts = [part(**SMALL, pretrained=weights) for part in (SIPNDenseNet, DenseNetSharedHead)]
    for part in parts:
        part.init_weights()
        part.eval()
    images = torch.randn(2, 3, 64, 64)
    ours = parts[1](torch.nn.functional.avg_pool2d(parts[0](images)[0], 2))
    torch.testing.assert_close(ours, network.features(images).relu())


def test_frozen_stages_and_norms_do_not_change_in_training(reference):
    backbone = SIPNDenseNet(**SMALL, frozen_stages=1, frozen_norm=True, pretrained=reference[1])
    backbone.init_weights()
    before = {name: value.clone() for name, value in backbone.state_dict().items()}
    backbone.train()(torch.randn(2, 3, 64, 64))[0].sum().backward()
    torch.optim.SGD(backbone.parameters(), lr=1).step()
    changed = {name for name, new in backbone.state_dict().items() if not new.equal(before[name])}
    later = ("denseblock2", "transition2", "denseblock3", "transition3")
    assert changed == {name for name in before if name.split(".")[1] in later and "conv" in name}


def test_missing_or_unmatched_weights_are_an_error(reference, tmp_path):
    for source, message in [
        (reference[1], "do not fit SIPNDenseNet"),
        (str(tmp_path / "none.pth"), "There is no file"),
        ("nobody/nothing", "Cannot fetch .* pretrained=FILE"),
    ]:
        with pytest.raises(UserError, match=message):
            SIPNDenseNet(pretrained=source).init_weights()


@pytest.mark.parametrize("fast", [False, True])
def test_bfloat16_is_for_predicting_on_a_processor_that_has_it(monkeypatch, fast):
    monkeypatch.setattr("mmps.hardware.has_fast_bfloat16", lambda: fast)
    backbone = SIPNDenseNet((1, 1, 1, 1), 8, bfloat16_inference=True)
    images = torch.randn(2, 3, 64, 64)
    assert torch.equal(backbone(images)[0], backbone.maps(images)[0])
    (reduced,), (exact,) = backbone.eval()(images), backbone.maps(images)
    assert reduced.dtype == torch.float32 and torch.equal(reduced, exact) != fast
    assert (reduced - exact).norm() < 0.03 * exact.norm()
