import torch

from sipn.ops import sampling
from tests.sipn.models.test_person_search import build, memory_of, sample


def test_bf16_on_a_1920_pixel_frame_samples_the_true_box_and_keeps_the_table_fp32(monkeypatch):
    model, wide, grids = build("wrapped"), sample([10]), []
    wide.set_metainfo(dict.fromkeys(("img_shape", "pad_shape", "batch_input_shape"), (112, 1920)))
    wide.gt_instances.bboxes = torch.tensor([[1881.0, 10, 1913, 90]])  # bf16 counts in eights here
    points = sampling.affine_points
    monkeypatch.setattr(sampling, "affine_points", lambda *a: grids.append(points(*a)) or grids[-1])

    with torch.autocast("cpu", torch.bfloat16):
        losses = model.loss(torch.randn(1, 3, 112, 1920), [wide])
    model.parse_losses(losses)[0].backward()

    assert all(grid.dtype == torch.float32 and grid.isfinite().all() for grid in grids)
    assert grids[-1][0, 0, :8].tolist() == list(range(1883, 1913, 4))
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    torch.testing.assert_close(memory_of(model).lookup_table.norm(dim=1), torch.tensor([1.0, 0, 0]))
