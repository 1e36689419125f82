import numpy as np
import pytest

from mmps.errors import UserError
from sipn.datasets.drawing import make_looks
from sipn.datasets.drawn import write_drawn_dataset
from sipn.datasets.prw import read_prw
from sipn.datasets.records import frames_of_people


def test_test_people_are_not_in_the_training_set(drawn):
    training, testing = (frames_of_people(read_prw(drawn, split)) for split in ("train", "test"))
    assert len(testing) > 10
    assert not training.keys() & testing.keys()
    looks = make_looks(100, np.random.default_rng(0))
    assert len({(look.shirt, look.trousers) for look in looks}) == 100


def test_the_seed_alone_decides_the_pixels(tmp_path):
    def frames(seed):
        write_drawn_dataset(tmp_path, seed, 4, 4)
        return [path.read_bytes() for path in sorted((tmp_path / "frames").iterdir())]

    assert frames(0) == frames(0) != frames(1)


def test_another_dataset_is_never_drawn_over(tmp_path):
    (tmp_path / "query_info.txt").write_text("real")
    with pytest.raises(UserError, match="already holds other files"):
        write_drawn_dataset(tmp_path)


def test_drawing_again_never_takes_a_users_file(tiny_copy):
    (tiny_copy / "frames/mine.jpg").touch()
    with pytest.raises(UserError, match=r"mine\.jpg"):
        write_drawn_dataset(tiny_copy)
