import itertools

import numpy as np
import torch
from scipy.special import softmax

from sipn.ops.stripes import colour_stripes


def dressed(shirt, trousers):
    clothes = torch.tensor([shirt, trousers], dtype=torch.float32).T
    return clothes.repeat_interleave(6, dim=1)[None, :, :, None].repeat(1, 1, 1, 8)


def test_histograms_are_those_of_a_loop_over_the_pixels():
    pixels = 255 * torch.rand(3, 6, 4)
    logs = np.log(pixels.double().numpy() + 8)
    bell = np.exp(-3 * np.array([-0.75, -0.25, 0.25, 0.75]) ** 2) * np.ones((6, 1))
    exposure = np.average(logs.mean(0), weights=bell)
    gain = 0.7**0.5 / (np.average((logs.mean(0) - exposure) ** 2, weights=bell) + 0.01) ** 0.25

    def soft(value, centres, width):
        return softmax(-(((gain * value - np.array(centres)) / width) ** 2))

    expected, ratios = np.zeros((2, 4, 4, 4)), (-0.25, -0.07, 0.07, 0.25)
    for y, x in itertools.product(range(6), range(4)):
        r, g, b = logs[:, y, x]
        light = soft((r + g + b) / 3 - 0.75 * exposure - 1.1, (-1.1, -0.4, 0.3, 0.9), 0.5)
        hues = soft(r - g, ratios, 0.1), soft(b - (r + g) / 2, ratios, 0.1)
        expected[y // 3] += bell[y, x] / bell[:3].sum() * np.einsum("i,j,k", light, *hues)
    ours = colour_stripes(pixels[None], 2)[0]
    np.testing.assert_allclose(ours**2 - 1e-4, expected.reshape(2, -1).T.ravel(), atol=1e-5)


def test_shade_changes_less_than_other_clothes_do():
    red, blue, white, black = (200, 40, 40), (40, 60, 160), (240, 240, 240), (30, 30, 30)
    people = torch.cat(
        [dressed(*pair) for pair in itertools.permutations([red, blue, white, black], 2)]
    )
    distances = torch.cdist(colour_stripes(0.6 * people, 2), colour_stripes(people, 2))
    assert distances.argmin(dim=1).tolist() == list(range(len(people)))


def test_black_and_nobody_are_described():
    assert colour_stripes(torch.zeros(1, 3, 12, 8), 2).isfinite().all()
    assert colour_stripes(torch.zeros(0, 3, 12, 8), 2).shape == (0, 128)
