"""What only a GPU can show. Where there is one, the other tests train and search on it too."""

import pytest
import torch
from mmcv import ops
from mmdet.models.losses import FocalLoss

from sipn.ops import affine_roi_sample, theta_from_offsets

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


def results(function, tensors, grad):
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    output = function(*leaves)
    gradients = torch.autograd.grad(output, leaves, grad.to(output))
    return [tensor.double().cpu() for tensor in (output, *gradients)]


@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("count", [0, 2, 60])
def test_the_sampler_gives_the_cpus_values_and_gradients(count, dtype, layout):
    features = torch.randn(2, 16, 68, 120).to(dtype).clone(memory_format=layout)
    corner = torch.rand(count, 2) * torch.tensor([1920, 1088]) - 40
    rois = torch.cat([torch.randint(2, (count, 1)), corner, corner + 200], dim=1)
    theta, grad = theta_from_offsets(torch.randn(count, 6), 0.2), torch.randn(count, 16, 8, 4)

    def sample(features, theta):
        with torch.autocast("cuda", dtype, enabled=dtype != torch.float32):
            return affine_roi_sample(features, rois.to(theta), theta, (8, 4), 1 / 16)

    on_gpu = results(sample, [features.cuda(), theta.cuda()], grad)
    for ours, exact in zip(
        on_gpu, results(sample, [features.double(), theta.double()], grad), strict=True
    ):
        assert (ours - exact).norm() <= max(3 * torch.finfo(dtype).eps, 1e-4) * exact.norm()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_the_focal_loss_op_gives_mmdets_own_cpu_loss(dtype):
    logits, labels = torch.randn(50, 3).to(dtype), torch.randint(4, (50,))

    def loss(logits):
        return FocalLoss(reduction="none")(logits, labels.to(logits.device))

    grad = torch.rand(50, 3)
    expected = results(loss, [logits.float()], grad)
    torch.testing.assert_close(results(loss, [logits.cuda()], grad), expected, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("layer", [ops.RoIAlign((4, 2), 0.5, 1), ops.RoIPool((4, 2), 0.5)])
def test_mmcvs_roi_layers_give_the_cpus_results(layer):
    features, grad = torch.randn(2, 3, 16, 12), torch.randn(2, 3, 4, 2)
    rois = torch.tensor([[0.0, 2, 4, 20, 26], [1, 0, 0, 14, 30]])
    both = [
        results(lambda x: layer(x, rois.to(x)), [features.to(d)], grad) for d in ("cpu", "cuda")
    ]
    torch.testing.assert_close(*both, atol=1e-5, rtol=1e-5)
