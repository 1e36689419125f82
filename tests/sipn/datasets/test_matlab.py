import struct
from pathlib import Path

import numpy as np
import pytest
import scipy
from scipy.io import loadmat, savemat

from mmps.errors import UserError
from sipn.datasets.matlab import read_mat
from tests.sipn.datasets.cuhk_layout import structs


def random_value(rng, depth=0):
    shape = rng.integers(0 if depth else 1, 4, rng.integers(2, 4))
    kind = rng.integers(4 if depth < 3 else 2)
    if kind == 0:
        return (100 * rng.random(shape)).astype(rng.choice(["u1", "i2", "i4", "u8", "f4", "f8"]))
    if kind == 1:
        return np.array([["s1.jpg"], ["ab", "cd"], ["行人" * 99], [""]][rng.integers(4)])
    if kind == 2:
        cells = np.empty(shape, object)
        for place in np.ndindex(*shape):
            cells[place] = random_value(rng, depth + 1)
        return cells
    rows = [tuple(random_value(rng, depth + 1) for _ in range(2)) for _ in range(shape[0])]
    return structs("imname box", rows)


def same(ours, scipys):
    if (ours.shape, ours.dtype) != (scipys.shape, scipys.dtype):
        return ours.size == scipys.size == 0
    if ours.dtype.names:
        return all(same(ours[name], scipys[name]) for name in ours.dtype.names)
    if ours.dtype == object:
        return all(map(same, ours.ravel(), scipys.ravel()))
    return np.array_equal(ours, scipys)


@pytest.mark.parametrize("compressed", [False, True])
def test_any_nesting_is_read_as_scipy_reads_it(tmp_path, compressed):
    rng, path = np.random.default_rng(0), tmp_path / "a.mat"
    for _ in range(60):
        savemat(path, {"other": [1j], "x": random_value(rng)}, do_compression=compressed)
        assert same(read_mat(path, "absent", "x"), loadmat(path)["x"])


@pytest.mark.parametrize(
    "kind",
    ["3dmatrix", "cellnest", "emptycell", "stringarray", "structarr", "structnest", "unicode"],
)
def test_files_that_matlab_itself_wrote_are_read_as_scipy_reads_them(kind):
    paths = list(Path(scipy.__file__).parent.glob(f"io/matlab/tests/data/test{kind}_[67]*X86.mat"))
    if not paths:
        pytest.skip("this scipy came without its test files")
    assert all(same(read_mat(path, f"test{kind}"), loadmat(path)[f"test{kind}"]) for path in paths)


def test_a_type_of_number_that_would_crash_scipy_is_refused(tmp_path):
    savemat(tmp_path / "a.mat", {"x": np.ones((1, 5))})
    content = (tmp_path / "a.mat").read_bytes()
    spoilt = content.replace(struct.pack("<II", 9, 40), struct.pack("<II", 14, 40))
    (tmp_path / "a.mat").write_bytes(spoilt)
    with pytest.raises(UserError, match=r"a\.mat is damaged"):
        read_mat(tmp_path / "a.mat", "x")


def test_no_flipped_bit_of_a_compressed_file_changes_a_number(tmp_path):
    rows, path = np.random.default_rng(0).random((3, 5)), tmp_path / "a.mat"
    savemat(path, {"x": rows}, do_compression=True)
    content = path.read_bytes()
    for at in range(128, len(content)):
        path.write_bytes(content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :])
        try:
            assert np.array_equal(read_mat(path, "x"), rows)
        except UserError as error:
            assert "a.mat" in str(error)
