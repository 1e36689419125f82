import errno
import itertools
import os
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
import tracemalloc
from contextlib import closing

import numpy as np
import pytest

import mmps.video
from mmps.errors import UserError
from mmps.images import write_image
from mmps.search.gallery import find_gallery
from sipn.adaptation.tracks import unit
from sipn.evaluation.predictions import Detections
from sipn.search import PersonSearchInferencer, drop_sources, index_file, open_index
from sipn.search.index_file import writing
from sipn.search.indexing import Summary, index_sources
from tests.conftest import CONFIGS
from tests.videos import write_video


def rows(index, query="SELECT * FROM people"):
    with closing(sqlite3.connect(index)) as connection:
        return connection.execute(query).fetchall()


@pytest.fixture
def clip(walks, tmp_path):
    (tmp_path / "in").mkdir()
    return walks.write(tmp_path / "in" / "clip.mp4", walks.times[:10])


@pytest.mark.parametrize(
    ("fps", "frames"), [(2, [0, 5]), (3, [0, 4, 7]), (0.1, [0]), (50, list(range(10)))]
)
def test_frames_are_taken_at_the_chosen_rate_and_numbered_among_all(
    search, clip, tmp_path, fps, frames
):
    search.index(clip, tmp_path / "i.db", fps)
    taken = rows(tmp_path / "i.db", "SELECT DISTINCT frame, time FROM people")
    assert taken == [(frame, frame / 10) for frame in frames]


def test_an_index_grows_and_does_only_what_is_new(search, walks, clip, tmp_path):
    index, folder = tmp_path / "i.db", clip.parent
    assert search.index(folder, index, 2) == Summary(indexed=1, frames=2, boxes=6)
    before = rows(index)
    write_image(folder / "still.jpg", walks.frame(30))
    assert search.index(folder, index) == Summary(indexed=1, unchanged=1, frames=1, boxes=3)
    assert rows(index)[:6] == before

    os.utime(clip, (0, 0))
    (tmp_path / "link.mp4").symlink_to(clip)
    assert search.index([tmp_path / "link.mp4", folder], index) == Summary(unchanged=2)
    moved = folder.rename(tmp_path / "moved")
    assert search.index(moved, index) == Summary(unchanged=2)
    assert [source.path for source in open_index(index).sources] == sorted(
        map(str, moved.iterdir())
    )


def test_a_changed_file_or_rate_is_indexed_again(search, walks, clip, tmp_path):
    index, still = tmp_path / "i.db", clip.with_name("still.bmp")
    write_image(still, walks.frame(0))
    search.index(clip.parent, index, 2)
    write_image(still, walks.frame(30))  # of the same size in bytes
    assert search.index(clip.parent, index, 3).indexed == 2
    search.index(clip.parent, tmp_path / "fresh.db", 3)
    query = "SELECT frame, x1, embedding FROM people ORDER BY 1, 2"
    assert rows(index, query) == rows(tmp_path / "fresh.db", query)


def test_another_machines_file_of_the_same_path_keeps_its_people(
    search, find, walks, clip, tmp_path, monkeypatch, caplog
):
    index, theirs = tmp_path / "i.db", clip.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr("socket.gethostname", lambda: "far away")
        search.index(clip, index)
    before = rows(index)
    for length in (5, 7):  # the second replaces the first, which is this machine's own
        walks.write(clip, walks.times[:length])
        assert search.index(clip, index).indexed == 1
        assert rows(index)[: len(before)] == before
        assert rows(index, "SELECT frame FROM sources") == [(9,), (length - 1,)]
    caplog.clear()
    assert len(find(0, index, top_k=99)) == 6 and not caplog.text
    clip.write_bytes(theirs)
    assert search.index(clip, index) == Summary(unchanged=1)
    assert rows(index) == before


def test_dropping_a_source_erases_it_from_the_file(search, clip, index, index_copy):
    search.index(clip, index_copy)
    for wrong in ("other.mp4", ""):
        with pytest.raises(UserError, match="nothing was dropped"):
            drop_sources(index_copy, [clip, wrong])
    embeddings = rows(index_copy, "SELECT embedding FROM people WHERE source = 2")
    assert embeddings[-1][0] in index_copy.read_bytes()
    assert drop_sources(index_copy, clip.parent) == [str(clip)]
    assert rows(index_copy) == rows(index)
    assert embeddings[-1][0] not in index_copy.read_bytes()
    assert b"clip.mp4" not in index_copy.read_bytes()


def test_bad_files_are_named_and_skipped_and_a_damaged_tail_is_indexed(
    search, walks, tmp_path, caplog
):
    for name in ("bad.mp4", "bad.jpg"):
        (tmp_path / name).write_text("nothing")
    with pytest.raises(UserError, match="None of the sources can be read"):
        search.index(tmp_path, tmp_path / "i.db")
    assert not (tmp_path / "i.db").exists()
    cut = walks.write(tmp_path / "cut.mp4", movflags="faststart")
    os.truncate(cut, cut.stat().st_size // 2)
    done = search.index(tmp_path, tmp_path / "i.db", 1)
    assert (done.indexed, done.skipped) == (1, 2)
    assert 2 < done.frames < 8
    assert all(name in caplog.text for name in ("bad.mp4", "bad.jpg", "cut.mp4"))


def test_frames_of_other_sizes_do_not_change_each_others_results(search, walks, tmp_path):
    images = [walks.frame(0), walks.frame(20)[:, :150], walks.frame(40), walks.frame(60)]
    for number, image in enumerate(images):
        write_image(tmp_path / f"{number}.png", image)
    search.index(tmp_path, tmp_path / "i.db")
    stored = rows(tmp_path / "i.db", "SELECT x1, y1, x2, y2 FROM people")
    alone = np.concatenate([search.detect(image).boxes for image in images])
    np.testing.assert_allclose(stored, alone, atol=0.1)


def test_any_file_name_stays_text(search, find, walks, tmp_path):
    names = ["'); DROP TABLE people; --", '<b id="x">', "转 动", "http:%d?#", os.fsdecode(b"\xff")]
    for name in names:
        walks.write(tmp_path / "a.mp4", walks.times[:2]).rename(tmp_path / f"{name}.mp4")
    search.index(tmp_path, index := tmp_path / "i?x=1#.db")
    hits = find(0, index, top_k=5, out_dir=tmp_path / "out")
    assert {hit.source for hit in hits} == {f"{tmp_path}/{name}.mp4" for name in names}
    assert rows(index, "SELECT DISTINCT typeof(path) FROM sources") == [("text",)]
    assert "No picture" not in (tmp_path / "out" / "report.html").read_text()


def test_what_is_not_an_index_is_never_written_to(search, clip, tmp_path):
    rows(other := tmp_path / "other.db", "CREATE TABLE mine (a)")
    for path in (clip, other):
        before = path.read_bytes()
        with pytest.raises(UserError, match=path.name):
            search.index(clip, path)
        assert path.read_bytes() == before
    for path, message in [(tmp_path, "is a folder"), (clip / "i.db", "Cannot write")]:
        with pytest.raises(UserError, match=message):
            search.index(clip, path)


def test_a_second_writer_is_refused_and_a_reader_is_not(search, find, clip, index, index_copy):
    with writing(index_copy) as file:
        file.drop(file.sources()[0])
        with pytest.raises(UserError, match="Another run is writing"):
            search.index(clip, index_copy)
        assert len(find(0, index_copy)) == len(find(0, index)) > 0


def test_a_commit_outwaits_a_slow_reader(search, clip, index_copy, monkeypatch):
    monkeypatch.setattr(index_file, "_WAIT", 0.001)
    with closing(sqlite3.connect(index_copy)) as reader:
        reader.executescript("BEGIN; SELECT count(*) FROM people")
        monkeypatch.setattr(index_file.logger, "warning", lambda message: reader.rollback())
        assert search.index(clip, index_copy).indexed == 1
        assert not reader.in_transaction


def test_looking_at_an_index_keeps_this_processs_lock_on_it(index_copy):
    script = (
        "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('BEGIN IMMEDIATE')"
    )
    with writing(index_copy) as file:
        file.drop(file.sources()[0])
        assert find_gallery(index_copy).indexes
        other = subprocess.run([sys.executable, "-c", script, index_copy], capture_output=True)
    assert b"database is locked" in other.stderr


def test_a_model_that_gives_nan_leaves_the_index_readable(search, clip, index_copy, monkeypatch):
    broken = Detections(np.ones((1, 4)), np.ones(1), np.full((1, 64), np.nan))
    monkeypatch.setattr(search._network, "detect", lambda images: [broken] * len(images))
    with pytest.raises(UserError, match="gives NaN"):
        search.index(clip, index_copy)
    assert len(open_index(index_copy).sources) == 1


def test_after_real_kills_the_index_is_usable_and_ends_as_if_never_killed(
    exported, walks, tmp_path, caplog
):
    video = walks.write(tmp_path / "long.mkv", np.arange(120) / 10)
    index, search = tmp_path / "i.db", PersonSearchInferencer(exported)
    search.index(video, tmp_path / "whole.db", 10)
    # It commits after every batch, so that the kills land among and inside commits.
    script = (
        "import runpy, sipn.search.indexing as indexing; indexing._COMMIT_SECONDS = 0;"
        f"runpy.run_path({str(CONFIGS.parent / 'tools' / 'index.py')!r}, run_name='__main__')"
    )
    command = [sys.executable, "-c", script, exported, video, "--out", index, "--fps", "10"]
    stored, rng = 0, np.random.default_rng(0)
    for kill, code in [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGKILL, -9)]:
        with subprocess.Popen(
            command,
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            while process.poll() is None and not (index.exists() and len(rows(index)) > stored):
                time.sleep(0.02)
            time.sleep(rng.uniform(0, 0.02))
            process.send_signal(kill)
            assert b"Traceback" not in process.communicate()[1]
        assert process.returncode == code
        image, box = walks.query(0)
        assert search(image, index, box)
        assert "long.mkv is indexed up to" in caplog.text
        assert len(rows(index)) > stored
        stored = len(rows(index))
    assert 0 < search.index(video, index).frames < 120
    assert rows(index) == rows(tmp_path / "whole.db")


def test_a_full_disk_is_an_error_and_the_next_run_continues(search, find, video, index, tmp_path):
    small = tmp_path / "i.db"
    write_image(tmp_path / "a.png", np.zeros((9, 9, 3), np.uint8))
    search.index(tmp_path / "a.png", small)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (small.stat().st_size, limits[1]))
    try:
        with pytest.raises(UserError, match="has room"):
            search.index(video, small)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    search.index(video, small)
    assert [hit.box for hit in find(0, small)] == [hit.box for hit in find(0, index)]


def test_a_read_error_leaves_a_video_for_the_next_run(search, video, index, tmp_path, monkeypatch):
    class Failing:
        def __init__(self, container):
            self.format, self.name, self.streams = (
                container.format,
                container.name,
                container.streams,
            )
            self._container = container

        def demux(self, stream):
            yield from itertools.islice(self._container.demux(stream), 40)
            raise OSError(errno.EIO, "Input/output error")

    packets = mmps.video._packets
    with monkeypatch.context() as patch:
        patch.setattr(mmps.video, "_packets", lambda file, stream: packets(Failing(file), stream))
        with pytest.raises(UserError, match="None of the sources"):
            search.index(video, tmp_path / "i.db")
    assert rows(tmp_path / "i.db", "SELECT complete, time > 1 FROM sources") == [(0, 1)]
    search.index(video, tmp_path / "i.db")
    query = "SELECT frame, sighting FROM people"
    assert rows(tmp_path / "i.db", query) == rows(index, query)


def test_a_kill_inside_a_transaction_is_rolled_back(find, index, index_copy):
    script = (
        "import os, sqlite3, sys; db = sqlite3.connect(sys.argv[1]);"
        "db.execute('PRAGMA cache_size = 1');"
        "db.execute('UPDATE people SET embedding = zeroblob(9000)');"
        "os.kill(os.getpid(), 9)"
    )
    subprocess.run([sys.executable, "-c", script, index_copy])
    assert index_copy.read_bytes() != index.read_bytes()
    assert [hit.box for hit in find(0, index_copy)] == [hit.box for hit in find(0, index)]


def test_a_new_index_ignores_the_journal_of_a_deleted_one(search, clip, index_copy):
    with closing(sqlite3.connect(index_copy)) as connection:
        connection.execute("PRAGMA cache_size = 1")
        connection.execute("UPDATE people SET embedding = zeroblob(9000)")
        shutil.copy(f"{index_copy}-journal", clip.with_name("new.db-journal"))
    search.index(clip, clip.with_name("new.db"))
    assert [source.path for source in open_index(clip.with_name("new.db")).sources] == [str(clip)]


class Crowd:
    """A network that sees five new people in every frame."""

    fingerprint, dimensions, batch_size = "crowd", 256, 4
    adapts, spread = False, 1
    rng = np.random.default_rng(0)

    def detect(self, images):
        boxes = np.tile([0, 0, 9, 20], (5, 1)).astype(np.float32)
        looks = unit(self.rng.normal(size=(len(images), 5, 256)))
        return [Detections(boxes, np.ones(5), five) for five in looks]


def test_memory_does_not_grow_with_a_videos_length(tmp_path):
    peaks = []
    for seconds in (30, 30, 600):  # the first run imports things
        frames = [np.zeros((48, 64, 3), np.uint8)] * seconds
        video = write_video(tmp_path / f"{len(peaks)}.mp4", frames, np.arange(seconds))
        tracemalloc.start()
        assert index_sources(Crowd(), video, video.with_suffix(".db"), 1).boxes == 5 * seconds
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 200_000  # its embeddings alone take 1.5 MB
