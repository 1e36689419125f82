"""A small share of benchmarks/fuzz.py, and proof that its harness notices what it should."""

from collections import Counter

import numpy as np
import pytest

from mmps.errors import UserError
from tests.fuzzing import harness
from tests.fuzzing.harness import REFUSED, USED, numbers, outcome
from tests.fuzzing.targets import SHARES, Target, make_targets

ONCE_FAILED = {"mot": [356, 2000535], "sipn": [500482], "checkpoint": [388, 500113, 900101]}


@pytest.fixture(scope="module")
def targets(tmp_path_factory):
    pytest.importorskip("onnxruntime")
    return make_targets(tmp_path_factory.mktemp("spoilt"))


@pytest.mark.parametrize("name", SHARES)
def test_a_spoilt_file_is_used_soundly_or_named(targets, name):
    sound = numbers(targets[name].use())
    seeds = [*range(6 * SHARES[name]), *ONCE_FAILED.get(name, [])]
    verdicts = {seed: outcome(targets[name], sound, seed) for seed in seeds}
    assert {seed: said for seed, said in verdicts.items() if said not in (USED, REFUSED)} == {}
    assert Counter(verdicts.values())[REFUSED]


def endless():
    while True:
        pass


def refuses(message, cause=None):
    raise UserError(message) from cause


@pytest.mark.parametrize(
    ("use", "verdict"),
    [
        (lambda: {}["key"], "KeyError"),
        (endless, "Hang"),
        (lambda: np.float32(1e30) ** 2, "RuntimeWarning"),
        (lambda: [np.nan], "not finite"),
        (lambda: [2], "silently changed"),
        (lambda: refuses("It is bad."), "does not name"),
        (lambda: refuses("a.bin is bad.", MemoryError()), "memory ran out"),
    ],
)
def test_the_harness_notices_each_kind_of_failure(tmp_path, monkeypatch, use, verdict):
    if use is endless:
        monkeypatch.setattr(harness, "_CPU_SECONDS", 0.02)
    (tmp_path / "a.bin").write_bytes(b"sound")
    assert verdict in outcome(Target([tmp_path / "a.bin"], use, has_checksum=True), [1], 0)
    assert (tmp_path / "a.bin").read_bytes() == b"sound"
