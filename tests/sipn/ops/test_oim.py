import math

import pytest
import torch
import torch.nn.functional as F

from sipn.ops import OIMMemory

PEOPLE = [0, 7, 5555, 2**31 + 5, 2**63 - 1]


class LiteralOIM:
    """Equations 7 to 10, one vector at a time."""

    def __init__(self, dim, queue_size, gamma, scale):
        self.table = {key: torch.zeros(dim) for key in PEOPLE}
        self.queue, self.queue_size, self.gamma, self.scale = [], queue_size, gamma, scale

    def loss(self, xs, keys):
        terms = []
        for x, key in zip(xs, keys, strict=True):
            if key >= 0:
                every = [*self.table.values(), *self.queue]
                total = sum(torch.exp(self.scale * v @ x) for v in every)
                terms.append(-torch.log(torch.exp(self.scale * self.table[key] @ x) / total))
        return sum(terms) / len(terms) if terms else xs.sum() * 0

    def update(self, xs, keys):
        for x, key in zip(xs.detach(), keys, strict=True):
            if key >= 0:
                merged = self.gamma * self.table[key] + (1 - self.gamma) * x
                self.table[key] = merged / merged.norm()
            else:
                self.queue.append(x)
                if len(self.queue) > self.queue_size:
                    self.queue.pop(0)


def memory_of(queue_size=4, **kwargs):
    memory = OIMMemory(8, queue_size, **kwargs)
    memory.reset(torch.tensor([*PEOPLE, -1, 7]))
    return memory


def units(count):
    return F.normalize(torch.randn(count, 8), dim=1)


@pytest.mark.parametrize("queue_size", [0, 1, 3, 50])
@pytest.mark.parametrize("seed", range(4))
def test_loss_gradient_table_and_queue_follow_the_equations(seed, queue_size):
    torch.manual_seed(seed)
    memory = memory_of(queue_size, momentum=0.3, scale=5)
    literal = LiteralOIM(8, queue_size, gamma=0.3, scale=5)
    for count in [4, 0, 1, 12, 5, 9]:
        keys = torch.tensor(PEOPLE + [-1] * 4)[torch.randint(9, (count,))]
        xs = units(count).requires_grad_()
        ours, theirs = memory.loss(xs, keys), literal.loss(xs, keys.tolist())
        memory.update(xs, keys)  # before backward, as in training
        literal.update(xs, keys.tolist())

        torch.testing.assert_close(ours, theirs)
        torch.testing.assert_close(torch.autograd.grad(ours, xs), torch.autograd.grad(theirs, xs))
        torch.testing.assert_close(memory.lookup_table, torch.stack(list(literal.table.values())))
        oldest_first = memory.queue.roll(-int(memory.queue_pointer), 0)
        assert oldest_first[oldest_first.any(1)].tolist() == [x.tolist() for x in literal.queue]


def test_the_first_loss_is_chance_over_the_table_alone():
    loss = memory_of(queue_size=500).loss(units(2), torch.tensor([7, 0]))
    assert loss.item() == pytest.approx(math.log(len(PEOPLE)))


def test_unlabelled_people_never_reach_the_table():
    memory = memory_of()
    memory.update(units(2), torch.tensor([-1, -2]))
    assert not memory.lookup_table.any()
    assert memory.queue_pointer == 2


def test_an_overflowed_embedding_is_left_out_and_the_table_stays_fp32():
    memory, xs = memory_of(), units(3).half()
    xs[0, 0] = xs[2, 0] = math.inf
    memory.update(xs, torch.tensor([0, 7, -1]))
    assert memory.lookup_table.dtype == torch.float32
    assert memory.lookup_table.any(1).tolist() == [False, True, False, False, False]
    assert not memory.queue.any()


def test_a_person_with_no_row_is_refused():
    with pytest.raises(ValueError, match="Person 8 has no row"):
        memory_of().loss(units(1), torch.tensor([8]))
