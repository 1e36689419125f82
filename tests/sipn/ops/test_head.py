import copy
import math
import sys

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from mmps.errors import UserError
from sipn.ops import OIMHead
from tests.processes import run_together

# Each step's people on the two ranks.
STEPS = [
    ([1, 2, -1], [3]),
    ([2, -1], []),
    ([], [-1, -1, -1, -1, -1]),
    ([], []),
    ([1, 1, 3], [1, -1]),
    ([3], [2]),
]
IN_A_DDP_LOOP = """
import os, sys, torch
rank, folder = int(os.environ["RANK"]), sys.argv[1]
torch.distributed.init_process_group("gloo")
head, batches = torch.load(f"{folder}/given.pt", weights_only=False)
class Model(torch.nn.Module):
    def forward(self, *batch):
        return self.head.loss(*batch)["loss_oim"]
model, states = Model(), []
model.head = head
model = torch.nn.parallel.DistributedDataParallel(model, broadcast_buffers=False)
for batch in batches:
    model(*batch[rank]).backward()
    states.append({name: value.clone() for name, value in head.state_dict().items()})
torch.save(states, f"{folder}/{rank}.pt")
torch.distributed.barrier()  # a gloo thread that still holds tensors aborts an exiting Python
del model  # which would keep the group's threads alive
torch.distributed.destroy_process_group()
"""


def new_head(**settings):
    head = OIMHead(6, embed_dim=4, standardize=True, queue_size=3, **settings)
    head.memory.reset(torch.tensor([1, 2, 3]))
    return head


def batch_of(keys):
    return 3 * torch.randn(len(keys), 6) + 1, torch.tensor(keys, dtype=torch.long)


def test_two_processes_keep_the_memory_and_statistics_of_one_that_saw_both_batches(tmp_path):
    head, batches = new_head(), [[batch_of(keys) for keys in step] for step in STEPS]
    batches[-1][1][0][0, 0] = math.inf  # an overflow on one rank only
    torch.save((head, batches), tmp_path / "given.pt")
    command = [sys.executable, "-c", IN_A_DDP_LOOP, tmp_path]
    codes, output = run_together(*((command, {"RANK": rank, "WORLD_SIZE": 2}) for rank in (0, 1)))
    assert codes == [0, 0], output

    states = [torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1)]
    torch.testing.assert_close(*states, rtol=0, atol=0)
    for batch, state in zip(batches, states[0], strict=True):
        head.loss(*map(torch.cat, zip(*batch, strict=True)))
        torch.testing.assert_close(state, head.state_dict())


def test_the_statistics_approach_those_of_the_features():
    head = new_head()
    for _ in range(400):
        head.loss(*batch_of([1, 2, 3]))
    torch.testing.assert_close(head.norm.mean, torch.full((6,), 1.0), rtol=0, atol=0.4)
    torch.testing.assert_close(head.norm.variance, torch.full((6,), 9.0), rtol=0.2, atol=0)


def test_a_new_head_loads_a_trained_ones_state_without_knowing_its_people():
    trained, new = new_head(), OIMHead(6, embed_dim=4, standardize=True, queue_size=3)
    trained.loss(*batch_of([1, 3, -1]))
    new.load_state_dict(trained.state_dict())
    torch.testing.assert_close(new.state_dict(), trained.state_dict(), rtol=0, atol=0)


def test_embedding_and_an_eval_loss_change_nothing():
    head, (features, keys) = new_head(), batch_of([1, -1])
    before = copy.deepcopy(head.state_dict())
    checkpoint(head.train(), features, use_reentrant=False).sum().backward()
    head.eval().loss(features, keys)
    torch.testing.assert_close(head.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_an_overflow_leaves_the_memory_and_statistics_fp32_and_finite(dtype):
    head, (features, keys) = new_head(), batch_of([1, 2, -1, -1])
    features[[0, 2], 0] = math.inf
    with torch.autocast("cpu", torch.bfloat16):
        head.loss(features.to(dtype), keys)
        loss = head.loss(*batch_of([1, 2]))["loss_oim"]
    floats = [buffer for buffer in head.buffers() if buffer.is_floating_point()]
    assert all(each.dtype == torch.float32 and each.isfinite().all() for each in [*floats, loss])
    assert head.memory.queue_pointer == 1


@pytest.mark.parametrize("shape", [(3, 5, 6), (3, 6, 1, 1), (3, 7), (6,)])
def test_features_that_are_not_rows_are_refused_before_anything_changes(shape):
    head = new_head()
    for call in (head, lambda features: head.loss(features, torch.tensor([1, 2, 3]))):
        with pytest.raises(UserError, match=r"\(N, 6\)"):
            call(torch.randn(shape))
    assert head.norm.batches == 0


def test_a_count_of_people_is_not_taken_for_one_persons_key():
    memory = new_head().memory
    with pytest.raises(UserError, match=r"range\(751\)"):
        memory.reset(751)
    memory.reset(range(751))
    assert len(memory.lookup_table) == 751
