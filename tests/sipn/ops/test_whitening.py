import numpy as np
import pytest
import scipy.linalg
import torch

from sipn.ops import Whitening


def sightings(length, people=12, each=5):
    keys = torch.arange(people).repeat(each) * 7
    noise = torch.randn(len(keys), length) @ torch.randn(length, length)
    return 3 + torch.randn(people, length).repeat(each, 1) + noise, keys


def literal(parts, keys, length, shrinkage):
    whitened = []
    for rows in parts:
        residuals = np.vstack([rows[keys == k] - rows[keys == k].mean(0) for k in set(keys)])
        within = np.cov(residuals.T)
        within += shrinkage * within.diagonal().mean() * np.eye(len(within))
        rows = (rows - rows.mean(0)) @ np.linalg.inv(scipy.linalg.cholesky(within))
        whitened.append(rows / np.linalg.norm(rows))
    left, values, _ = np.linalg.svd(np.hstack(whitened), full_matrices=False)
    rows = (left * values)[:, :length]
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@pytest.mark.parametrize("lengths", [[6], [6, 9]])
def test_cosines_are_those_of_a_literal_whitening(lengths):
    rows, keys = sightings(sum(lengths))
    rows[:, 6:] *= 100
    whitening = Whitening(lengths, shrinkage=0.5)
    junk = torch.stack([rows[0] * 1000, rows[0] * torch.inf])  # unlabelled, and overflowed
    whitening.fit(torch.cat([rows, junk]), torch.cat([keys, torch.tensor([-1, 0])]))
    parts = [part.double().numpy() for part in rows.split(lengths, dim=1)]
    ours, theirs = whitening(rows), literal(parts, keys.numpy(), 6, 0.5)
    np.testing.assert_allclose(ours @ ours.T, theirs @ theirs.T, atol=1e-4)


@pytest.mark.parametrize("keys", [[], [-1, -1], [4, 4, -1]])
def test_fewer_than_two_people_leave_the_first_descriptor(keys):
    whitening, rows = Whitening([3, 2]), torch.randn(4, 5)
    whitening.fit(rows[: len(keys)], torch.tensor(keys, dtype=torch.long))
    torch.testing.assert_close(whitening(rows), torch.nn.functional.normalize(rows[:, :3]))


@pytest.mark.parametrize("each", [1, 5])
def test_a_descriptor_that_never_varied_has_no_say(each):
    rows, keys = sightings(4, each=each)
    whitening = Whitening([4, 3])
    whitening.fit(torch.cat([rows, torch.full((len(rows), 3), 0.1)], dim=1), keys)
    grey, coloured = (torch.cat([rows, torch.full((len(rows), 3), c)], dim=1) for c in (0.1, 0.9))
    torch.testing.assert_close(whitening(grey), whitening(coloured))
    torch.testing.assert_close(whitening(grey).norm(dim=1), torch.ones(len(rows)))


def test_the_order_of_a_few_rows_does_not_matter():
    rows, keys, others = torch.randn(12, 48), torch.arange(12) % 3, torch.randn(9, 48)
    cosines = []
    for order in (torch.arange(12), torch.randperm(12)):
        whitening = Whitening([32, 16])
        whitening.fit(rows[order], keys[order])
        cosines.append(whitening(others) @ whitening(others).T)
    torch.testing.assert_close(*cosines, atol=1e-3, rtol=0)
