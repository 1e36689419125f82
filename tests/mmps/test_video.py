from contextlib import suppress

import av
import numpy as np
import pytest

from mmps.errors import UserError
from mmps.video import frame_at, frames_at, read_frames
from tests.videos import write_video

COUNT = 60
STEADY = np.arange(COUNT) / 10
VARIABLE = np.cumsum([0, *np.random.default_rng(0).choice([0.02, 0.04, 0.3], COUNT - 1)])


def numbered(number):
    """A frame that shows its number in binary, over a red lower left corner."""
    frame = np.zeros((48, 64, 3), np.uint8)
    frame[:24] = np.repeat(number >> np.arange(8) & 1, 8)[:, None] * 255
    frame[32:, :16, 2] = 255
    return frame


def number_of(pixels):
    assert pixels.shape == (48, 64, 3)
    assert pixels[40, 8, 2] > 200 > pixels[40, 8, 0]
    return int((pixels[12, 4::8, 1] > 127) @ (1 << np.arange(8)))


def write(path, times=STEADY, **options):
    return write_video(path, map(numbered, range(len(times))), times, **options)


def assert_reads_as(path, times):
    frames = [(frame.index, frame.time, number_of(frame.pixels())) for frame in read_frames(path)]
    expected = [(n, time, n % COUNT) for n, time in enumerate(times)]
    np.testing.assert_allclose(frames, expected, atol=1e-3)
    for index, time, number in frames[::7] + frames[10:14] + frames[-1:]:
        assert number_of(frame_at(path, time)) == number_of(frame_at(path, time + 0.015)) == number
        rest = [(frame.index, frame.time) for frame in read_frames(path, (index, time))]
        assert rest == [frame[:2] for frame in frames[index + 1 :]]


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "flv"])
def test_a_variable_frame_rate_gives_each_frames_own_time(tmp_path, suffix):
    assert_reads_as(write(tmp_path / f"a.{suffix}", VARIABLE), VARIABLE)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.avi", "libx264"), ("a.avi", "mpeg4"), ("a.h264", "libx264")]
)
def test_formats_with_no_display_times_go_by_their_rate(tmp_path, name, codec):
    assert_reads_as(write(tmp_path / name, codec=codec), STEADY)


OPEN = {"x264-params": "open-gop=1:scenecut=0:b-adapt=0:bframes=3:repeat-headers=1"}
CLOSED = {"x264-params": "scenecut=0:bframes=0:repeat-headers=1"}
REFRESHED = {"x264-params": "intra-refresh=1:scenecut=0:bframes=0"}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.avi", {"codec": "mpeg4", "encoder": {"bf": "2", "sc_threshold": "1000000000"}}),
        *((f"a.{suffix}", {"encoder": OPEN}) for suffix in ("avi", "h264", "mpg", "mp4")),
        *((f"a.{suffix}", {"encoder": CLOSED, "cut": 5}) for suffix in ("avi", "h264", "ts")),
        *((f"a.{suffix}", {"encoder": REFRESHED}) for suffix in ("mp4", "ts", "h264")),
    ],
)
def test_skipping_ahead_gives_what_an_unbroken_read_does(tmp_path, name, options):
    path = write(tmp_path / name, np.arange(COUNT) / 25, **options)

    def read(after=None):
        return [(f.index, f.time, number_of(f.pixels())) for f in read_frames(path, after)]

    frames = read()
    np.testing.assert_allclose(
        np.diff(frames, axis=0), [[1, 0.04, 1]] * (len(frames) - 1), atol=1e-4
    )
    assert [number_of(frame_at(path, time)) for _, time, _ in frames] == [f[2] for f in frames]
    for some in (frames, sorted(frames[3::17] * 2)):
        assert [*map(number_of, frames_at(path, [f[1] for f in some]))] == [f[2] for f in some]
    for index, time, _ in frames[::5]:
        assert read((index, time)) == frames[index + 1 :]


@pytest.mark.parametrize("suffix", ["ts", "avi"])
def test_many_moments_of_a_video_that_cannot_seek_take_one_reading(tmp_path, monkeypatch, suffix):
    path, opened, stock = write(tmp_path / f"a.{suffix}"), [], av.open
    monkeypatch.setattr(av, "open", lambda *a, **k: opened.append(a) or stock(*a, **k))
    assert [*map(number_of, frames_at(path, STEADY[::7]))] == list(range(0, COUNT, 7))
    assert len(opened) == 1


@pytest.mark.parametrize(("suffix", "rotation"), [("ts", 0), ("mkv", 0), ("mp4", 0), ("mp4", 90)])
def test_pixels_that_are_not_square_are_stretched(tmp_path, suffix, rotation):
    narrow = [numbered(n)[::2] if rotation else numbered(n)[:, ::2] for n in range(20)]
    path = write_video(tmp_path / f"a.{suffix}", narrow, STEADY[:20], rotation, stretch=2)
    assert_reads_as(path, STEADY[:20])
    assert next(read_frames(path)).stored_size == narrow[0].shape[1::-1]


def test_frames_past_the_limit_are_never_decoded(tmp_path, monkeypatch, caplog):
    small = write(tmp_path / "small.ts").read_bytes()
    large = write_video(tmp_path / "large.ts", [np.zeros((480, 640, 3), np.uint8)] * 3, STEADY[:3])
    monkeypatch.setattr("mmps.video.MAX_PIXELS", 100_000)
    with pytest.raises(UserError, match=r"large\.ts.*more than 100,000 pixels"):
        frame_at(large, 0)
    (tmp_path / "grows.ts").write_bytes(small * 3 + large.read_bytes())
    assert {frame.stored_size for frame in read_frames(tmp_path / "grows.ts")} == {(64, 48)}
    assert "grows.ts is damaged" in caplog.text


def test_a_timestamp_past_the_limit_is_replaced(tmp_path):
    path = write(tmp_path / "a.mkv", [0, 0.1, 0.25, 2e9], encoder={"bf": "0"})
    assert [frame.time < 9 for frame in read_frames(path)] == [True] * 4


def test_tags_that_are_not_utf8_do_no_harm(tmp_path):
    path = write(tmp_path / "a.avi")
    path.write_bytes(path.read_bytes().replace(b"Lavf", "大门".encode("gbk")))
    assert number_of(frame_at(path, 1)) == 10


def test_a_late_clock_is_no_damage(tmp_path, caplog):
    assert_reads_as(write(tmp_path / "a.mkv", STEADY + 100), STEADY)
    assert not caplog.text


def test_time_counts_from_the_start_and_runs_on_where_the_clock_restarts(tmp_path):
    (tmp_path / "joined.ts").write_bytes(write(tmp_path / "a.ts", STEADY + 500).read_bytes() * 2)
    assert_reads_as(tmp_path / "joined.ts", np.arange(2 * COUNT) / 10)


@pytest.mark.parametrize("rotation", [0, 90, 180, -90])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_phone_video_is_upright(tmp_path, rotation, mirrored):
    path = write(tmp_path / "a.mp4", STEADY[:20], rotation=rotation, mirrored=mirrored)
    assert_reads_as(path, STEADY[:20])


@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {}), ("a.ts", {})]
)
def test_the_frames_before_a_damaged_tail_are_read(tmp_path, name, options):
    path = write(tmp_path / name, **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    frames = list(read_frames(path))
    assert 20 < len(frames) < COUNT
    assert [number_of(frame.pixels()) for frame in frames[:20]] == list(range(20))


@pytest.mark.parametrize("content", [None, b"", b"text", b"ffconcat version 1.0\nfile b.mp4\n"])
def test_what_is_no_video_is_named(tmp_path, content):
    write(tmp_path / "b.mp4")
    if content is not None:
        (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(UserError, match=r"Cannot read the video .*a\.mp4"):
        next(read_frames(tmp_path / "a.mp4"))


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "avi"])
def test_a_mutated_video_is_read_or_refused(tmp_path, suffix):
    path, rng, read = write(tmp_path / f"a.{suffix}"), np.random.default_rng(0), 0
    whole = np.fromfile(path, np.uint8)
    for _ in range(40):
        mutated = whole.copy()
        mutated[rng.integers(len(whole), size=8)] = rng.integers(256, size=8)
        mutated[: rng.integers(2 * len(whole))].tofile(path)
        with suppress(UserError):
            read += frame_at(path, 3.9).ndim == 3
    assert 0 < read < 40


def test_a_time_past_the_end_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"ends at 0:05\.90, before 1:00"):
        frame_at(write(tmp_path / "a.mp4"), 60)
