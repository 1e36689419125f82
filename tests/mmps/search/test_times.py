import numpy as np
import pytest

from mmps.errors import UserError
from mmps.search.times import clock, parse_time


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), (90, 90), ("1:30", 90), ("1:02:03.5", 3723.5), (".5", 0.5)]
)
def test_a_time_is_read(text, seconds):
    assert parse_time(text) == seconds


@pytest.mark.parametrize("text", ["", "-1", -1, "1:2:3:4", "nan", np.inf, "1,5", "1:"])
def test_what_is_no_time_is_refused(text):
    with pytest.raises(UserError, match="H:MM:SS"):
        parse_time(text)


def test_a_time_that_is_shown_can_be_typed():
    assert [clock(59.9996), clock(3723.5, 1), clock(5, 0)] == ["1:00.000", "1:02:03.5", "0:05"]
    for seconds in np.random.default_rng(0).uniform(0, 10_000, 100):
        assert parse_time(clock(seconds)) == pytest.approx(seconds, abs=5e-4)
