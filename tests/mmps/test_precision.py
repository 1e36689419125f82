import sys

import pytest
import torch

from mmps.toolbox import precision


@pytest.mark.parametrize("instructions", [True, False, None], ids=["bf16", "none", "old torch"])
def test_bfloat16_is_chosen_only_where_the_processor_has_it(instructions, monkeypatch):
    probe = "_is_avx512_bf16_supported"
    monkeypatch.setattr(torch.cpu, probe, lambda: instructions, raising=False)
    if instructions is None:
        monkeypatch.delattr(torch.cpu, probe)
    layer = torch.nn.Linear(2, 2)
    wrapper = precision.AutoAmpOptimWrapper(torch.optim.SGD(layer.parameters(), 0.1))
    with wrapper.optim_context(layer):
        dtype = layer(torch.ones(1, 2)).dtype
    lite = not hasattr(sys.modules["mmcv._ext"], "__file__")
    assert dtype == (torch.bfloat16 if instructions and lite else torch.float32)
