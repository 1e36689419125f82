import math

import pytest
import torch
from torchvision.ops import roi_align

from sipn.ops import affine_points, affine_roi_sample, theta_from_offsets

LAYOUTS = [torch.channels_last, torch.contiguous_format]


def literal_sample(features, rois, theta, size):
    """Equations 1 and 3, a sum over every cell of the map for each output cell."""
    out = features.new_zeros(len(rois), features.shape[1], *size)
    for r, (image, x1, y1, x2, y2) in enumerate(rois.tolist()):
        for i in range(size[0]):
            for j in range(size[1]):
                target = [(2 * j + 1) / size[1] - 1, (2 * i + 1) / size[0] - 1, 1]
                u, v = (theta[r] @ theta.new_tensor(target)).tolist()
                x = x1 + (u + 1) / 2 * (x2 - x1) - 0.5
                y = y1 + (v + 1) / 2 * (y2 - y1) - 0.5
                for n in range(features.shape[2]):
                    for m in range(features.shape[3]):
                        if weight := max(0, 1 - abs(x - m)) * max(0, 1 - abs(y - n)):
                            out[r, :, i, j] += weight * features[int(image), :, n, m]
    return out


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("seed", range(25))
def test_identity_is_aligned_roi_align_with_its_border_rule_and_gradient(seed, layout):
    torch.manual_seed(seed)
    height, width, rows, columns, count = (int(torch.randint(1, n, ())) for n in (50, 50, 6, 6, 9))
    features = torch.randn(2, 3, height, width, dtype=torch.double)
    features = features.clone(memory_format=layout).requires_grad_()
    extent = torch.tensor([width, height]) * 4
    corner = torch.rand(count, 2) * (extent + 16) - 12  # many reach past the border
    rois = torch.cat([torch.randint(2, (count, 1)), corner, corner + torch.rand(count, 2) * 40], 1)
    rois = rois.double()

    ours = affine_roi_sample(features, rois, None, (rows, columns), 0.25)
    theirs = roi_align(features, rois, (rows, columns), 0.25, sampling_ratio=1, aligned=True)

    torch.testing.assert_close(ours, theirs)
    grad = torch.randn_like(theirs)
    torch.testing.assert_close(*(torch.autograd.grad(y, features, grad) for y in (ours, theirs)))


@pytest.mark.parametrize(
    "warp",
    [
        [[math.cos(0.6), -math.sin(0.6), 0], [math.sin(0.6), math.cos(0.6), 0]],
        [[0.5, 0, 0], [0, 1.3, 0]],
        [[1, 0.4, 0], [-0.2, 1, 0]],
        [[0.8, 0.3, 0.25], [-0.1, 1.1, -0.2]],
    ],
    ids=["rotation", "scale", "skew", "all"],
)
def test_a_warp_is_the_papers_equation_3(warp):
    features = torch.randn(2, 3, 16, 14, dtype=torch.double)
    rois = torch.tensor([[1, 4.2, 4.1, 9.3, 11.6], [0, 5, 5.5, 8.5, 10]], dtype=torch.double)
    theta = torch.tensor([warp, warp], dtype=torch.double)
    torch.testing.assert_close(
        affine_roi_sample(features, rois, theta, (4, 3)),
        literal_sample(features, rois, theta, (4, 3)),
    )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("side", [6, 18], ids=["dense", "few taps"])
def test_gradcheck_for_features_theta_and_boxes(layout, side):
    features = torch.randn(2, 2, side, side, dtype=torch.double).clone(memory_format=layout)
    boxes = torch.tensor([[2.2, 1.1, 9.3, 10.6], [-5, -3.4, 6.7, 15.1]], dtype=torch.double)
    theta = theta_from_offsets(0.2 * torch.randn(2, 6, dtype=torch.double))
    images = torch.tensor([[1.0], [0.0]], dtype=torch.double)

    def sample(features, boxes, theta):
        return affine_roi_sample(features, torch.cat([images, boxes], 1), theta, (4, 3), 0.5)

    assert torch.autograd.gradcheck(sample, [t.requires_grad_() for t in (features, boxes, theta)])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_boxes_give_an_empty_result_and_a_zero_gradient(layout):
    features = torch.randn(1, 4, 5, 5).clone(memory_format=layout).requires_grad_()
    theta = torch.zeros(0, 2, 3, requires_grad=True)
    out = affine_roi_sample(features, torch.zeros(0, 5), theta, (3, 2))
    out.sum().backward()
    assert out.shape == (0, 4, 3, 2)
    assert not features.grad.any()


def test_a_theta_that_is_not_finite_reads_no_memory_outside_the_map():
    theta = torch.tensor([math.nan, math.inf, -1e30])[:, None, None].expand(3, 2, 3)
    rois = torch.tensor([[0.0, 1, 1, 4, 4]] * 3)
    assert not affine_roi_sample(torch.ones(1, 2, 5, 5), rois, theta, (2, 2))[:2].any()


def test_the_grid_stays_exact_under_bf16_on_a_wide_frame():
    boxes, theta = torch.tensor([[1801.0, 901, 1863, 1059]]), theta_from_offsets(torch.rand(1, 6))
    with torch.autocast("cpu", torch.bfloat16):
        points = affine_points(boxes, theta, (8, 4))
    assert torch.equal(points, affine_points(boxes, theta, (8, 4)))


def test_offsets_start_at_the_identity_and_stay_within_their_bound():
    assert torch.equal(theta_from_offsets(torch.zeros(6), 0.2), torch.eye(2, 3))
    moved = theta_from_offsets(torch.full((6,), 99.0), 0.2) - torch.eye(2, 3)
    torch.testing.assert_close(moved, torch.full((2, 3), 0.2))
