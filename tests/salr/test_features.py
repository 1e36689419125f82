import cv2
import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from safetensors.torch import save_file

from mmps.errors import UserError
from mmps.stripes import colour_stripes, pool_stripes
from salr.features import ColourStripes, GaussianStripes, PatchHistograms, ResNetStripes
from salr.pyramid import Pyramid
from salr.resizing import resize

CROP = np.random.default_rng(0).integers(0, 256, (128, 48, 3), dtype=np.uint8)


@pytest.mark.parametrize("size", [(6, 2), (13, 5), (31, 12), (127, 47), (1, 1)])
def test_shrinking_and_enlarging_agree_with_opencv(size):
    small = resize(CROP, size)
    assert (
        np.abs(small - cv2.resize(CROP, size[::-1], interpolation=cv2.INTER_AREA).astype(int)).max()
        <= 1
    )
    assert np.abs(resize(small, (128, 48)) - cv2.resize(small, (48, 128)).astype(int)).max() <= 2


@pytest.mark.parametrize("bins", [(4, 4, 4), (16, 2, 2)])
def test_patch_histograms_are_24_histograms_of_64_bins(bins):
    hsv = np.array(Image.fromarray(CROP[..., ::-1]).convert("HSV"))
    patches = [p.reshape(-1, 3) for row in np.split(hsv, 8) for p in np.split(row, 3, axis=1)]
    expected = [np.histogramdd(p, bins, [(0, 256)] * 3)[0].ravel() / len(p) for p in patches]
    np.testing.assert_allclose(PatchHistograms(bins=bins)([CROP])[0][0], np.concatenate(expected))


@pytest.mark.parametrize("size", [(6, 2), (1, 1), (9, 4), (7, 40)])
def test_a_crop_smaller_than_the_grid_leaves_no_patch_empty(size):
    (features,) = PatchHistograms()([resize(CROP, size)])
    np.testing.assert_allclose(features.reshape(24, 64).sum(axis=1), 1, atol=1e-6)


def test_stripes_follow_height_and_favour_the_middle():
    maps = torch.zeros(1, 3, 40, 12)
    maps[0, 0, :20] = maps[0, 1, :, 4:8] = maps[0, 2, :, :4] = 1
    (pooled,) = pool_stripes(maps, 4)
    assert pooled[0, 0] > 0.99 > 0.01 > pooled[3, 0]
    assert (pooled[:, 1] > 2 * pooled[:, 2]).all()


def test_soft_histograms_sum_to_one_and_hue_wraps_round():
    reds = np.array([[0, 6, 255], [6, 0, 255], [255, 0, 0]], np.uint8)[:, None, None]
    warm, cool, blue = colour_stripes(reds, "HSV", (12, 5, 4), 1)
    assert warm.square().sum() == pytest.approx(1)
    assert warm @ cool > 0.9
    assert warm @ blue == 0


def test_resnet_stripes_pool_torchvisions_own_stages(tmp_path):
    network = torchvision.models.resnet50().eval()
    save_file(network.state_dict(), tmp_path / "w.safetensors")
    maps = []
    for stage in (network.layer2, network.layer3):
        stage.register_forward_hook(lambda _, __, output: maps.append(output.detach()))
    preset = torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    network(preset(torch.from_numpy(CROP[..., ::-1].copy()).permute(2, 0, 1) / 255)[None])
    blocks = ResNetStripes(str(tmp_path / "w.safetensors"), stripes=(4, 2))([CROP])
    for block, output, stripes in zip(blocks, maps, (4, 2), strict=True):
        np.testing.assert_allclose(block**2, pool_stripes(output, stripes).flatten(1), 1e-3, 1e-3)


@pytest.mark.parametrize(
    "feature", [PatchHistograms(), ColourStripes(), GaussianStripes()], ids=str
)
def test_a_crops_features_do_not_depend_on_its_batch(feature):
    together = feature([resize(CROP, (20, 7)), CROP])[0]
    np.testing.assert_allclose(together[1], feature([CROP])[0][0], atol=1e-4)


def sizes_seen(crops):
    return [np.array([crop.shape[:2] for crop in crops])]


@pytest.mark.parametrize(("enlarge", "top"), [(True, [64, 24]), (False, [20, 8])])
def test_a_pyramid_enlarges_a_small_crop_only_when_asked(enlarge, top):
    (levels,) = Pyramid([sizes_seen], ((13, 5), (64, 24)), enlarge, False)([CROP[:20, :8], CROP])
    assert levels[:, :, 0].tolist() == [[[13, 5], top], [[13, 5], [64, 24]]]


def test_features_that_are_not_finite_are_refused():
    with pytest.raises(UserError, match="A feature is NaN"):
        Pyramid([lambda crops: [np.full((1, 2), np.nan)]], ((8, 3),), True, False)([CROP])
