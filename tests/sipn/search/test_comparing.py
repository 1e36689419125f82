import json
import os
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from mmps.errors import UserError
from mmps.images import write_image
from mmps.model_file import add_to_description, read_model, write_model
from mmps.search.query import cut_out
from mmps.video import read_frames
from sipn.boxes import box_iou
from sipn.search import PersonSearchInferencer, Query, open_index


def shows(hit, walks, person):
    in_shot = hit.frame // walks.SHOT == person // 3
    return in_shot and box_iou(np.array([hit.box]), walks.box(person, hit.frame)[None]) > 0.5


def test_a_walk_is_one_hit_with_its_start_and_end(find, index, walks):
    opened, whole = open_index(index), 0
    for person in range(12):
        hits = find(person, opened, top_k=20)
        own = [hit for hit in hits if shows(hit, walks, person)]
        assert len(own) <= 2
        start = person // 3 * 2
        whole += own == hits[:1] and (own[0].start, own[0].end) == (start, start + 1.8)
    assert whole >= 9


def test_hits_have_their_frames_times_in_a_rotated_video_of_variable_rate(find, walks, tmp_path):
    times = np.cumsum([0, *np.random.default_rng(0).choice([0.033, 0.07, 0.29], 39)])
    video = walks.write(tmp_path / "phone.mov", times, rotation=-90)
    hits = find(4, video)
    assert shows(hits[0], walks, 4)
    assert [hit.time for hit in hits] == pytest.approx(times[[hit.frame for hit in hits]])


def test_a_video_its_index_and_the_open_index_give_the_same_hits(find, video, index):
    from_index = find(0, index)
    assert {hit.index for hit in from_index} == {str(index)}
    assert find(0, video) == [replace(hit, index=None) for hit in from_index]
    opened = find(0, open_index(index))
    assert [(h.frame, h.box) for h in opened] == [(h.frame, h.box) for h in from_index]
    assert [h.score for h in opened] == pytest.approx([h.score for h in from_index], abs=1e-5)


def test_a_query_may_be_a_moment_in_a_video(search, video, index, walks):
    (hit,) = search(video, index, walks.box(7, 45), top_k=1, at="0:04.52")
    pixels = next(frame.pixels() for frame in read_frames(video) if frame.index == 45)
    assert [hit] == list(search(pixels, index, walks.box(7, 45), top_k=1))
    assert shows(hit, walks, 7)
    for query, at, message in [(video, None, "--at TIME"), (walks.frame(0), 1, "Leave out --at")]:
        with pytest.raises(UserError, match=message):
            search(query, index, at=at)


def test_several_pictures_give_the_mean_of_their_scores(search, walks):
    image, box = walks.query(1)
    pictures, gallery = (
        [Query(image, box), cut_out(walks.frame(3), walks.box(1, 3))],
        walks.frame(9),
    )
    alone = [{tuple(h.box): h.score for h in search(one, gallery)} for one in pictures]
    hits = search(pictures, gallery)
    assert len(hits) == 3
    for hit in hits:
        assert hit.score == pytest.approx(np.mean([one[tuple(hit.box)] for one in alone]), abs=1e-5)


def test_indexes_and_files_are_searched_together_and_each_content_once(
    search, find, walks, video, index, tmp_path
):
    write_image(tmp_path / "still.jpg", walks.frame(70))
    search.index([tmp_path / "still.jpg", shutil.copy(video, tmp_path)], tmp_path / "other.db")
    hits = find(10, [index, tmp_path / "other.db", video, tmp_path / "still.jpg"], top_k=99)
    assert len(hits) == len(find(10, index, top_k=99)) + 3
    assert {hit.source for hit in hits[:2]} == {str(video), str(tmp_path / "still.jpg")}
    still = next(hit for hit in hits if hit.source.endswith("jpg"))
    assert still.frame is still.time is still.start is still.end is None


@pytest.mark.parametrize("indexed", [True, False])
def test_a_search_is_limited_by_source_and_time(search, find, walks, tmp_path, indexed):
    (tmp_path / "gate").mkdir()
    video = walks.write(tmp_path / "gate" / "a[1].mp4", walks.times[:40])
    write_image(tmp_path / "b.jpg", walks.frame(0))
    gallery = tmp_path
    if indexed:
        search.index(tmp_path, gallery := tmp_path / "i.db")
    for name in (
        "a[1].mp4",
        "*.mp4",
        "gate/a*",
        "gate",
        tmp_path / "*" / "*.mp4",
        video,
        video.parent,
    ):
        assert {hit.source for hit in find(0, gallery, sources=name, end=0.5)} == {str(video)}
    assert {hit.source for hit in find(0, gallery, sources=["b.jpg"])} == {str(tmp_path / "b.jpg")}
    hits = find(0, gallery, start=2.4, end="0:03")
    assert len(hits) >= 3
    assert all(2.4 <= hit.time <= 3 for hit in hits)
    assert {hit.source for hit in find(0, gallery, start=0, top_k=99)} == {str(video)}
    for limits, message in [
        ({"sources": ["b.jpg", "c.mp4"]}, "nothing called c.mp4"),
        ({"sources": tmp_path.name[:4] + "*"}, "nothing called"),
        ({"sources": []}, "is empty"),
        ({"start": 500}, "within the limits"),
    ]:
        with pytest.raises(UserError, match=message):
            find(0, gallery, **limits)


def test_moved_footage_beside_its_index_is_not_searched_again_but_is_shown(
    search, find, walks, tmp_path, caplog
):
    (old := tmp_path / "old").mkdir()
    write_image(old / "a.png", walks.frame(0))
    os.utime(walks.write(old / "a.mp4", walks.times[:10]), (0, 0))
    search.index(old, index := tmp_path / "i.db")
    os.utime(old / "a.mp4")
    find(0, index, sources="a.png")
    assert not caplog.text
    expected = find(0, index)
    assert "new file times" in caplog.text
    new = old.rename(tmp_path / "new")
    hits = find(0, [index, new], out_dir=tmp_path)
    assert hits == [replace(h, source=h.source.replace("/old/", "/new/")) for h in expected]
    assert "No picture" not in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("name", ["report.html", "hits.csv", "hits.json"])
def test_a_users_own_file_is_not_replaced(find, index, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(UserError, match="not from a search"):
        find(0, index, out_dir=tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_an_index_of_other_weights_is_refused_but_a_checkpoint_of_the_same_is_not(
    model_file, trained, walks, video, index_copy, tmp_path
):
    image, box = walks.query(0)
    assert PersonSearchInferencer(max(trained.glob("epoch_*.pth")))(image, index_copy, box)
    stored = read_model(model_file)
    stored.tensors["reid_head.oim_head.projection.bias"] += 1e-3
    write_model(tmp_path / "m.safetensors", stored)
    other = PersonSearchInferencer(tmp_path / "m.safetensors")
    for gallery in (index_copy, open_index(index_copy)):
        with pytest.raises(UserError, match="other weights"):
            other(image, gallery, box)
    with pytest.raises(UserError, match="other weights"):
        other.index(video, index_copy)


def test_a_file_that_changed_since_is_searched_as_it_is_now(search, find, walks, tmp_path, caplog):
    write_image(tmp_path / "a.png", walks.frame(0))
    video = walks.write(tmp_path / "a.mp4", walks.times[:10])
    search.index(tmp_path, tmp_path / "i.db")
    write_image(tmp_path / "a.png", walks.frame(30))
    walks.write(video, walks.times[:30])
    hits = find(4, tmp_path / "i.db", top_k=2)
    assert hits == find(4, [tmp_path / "a.png", video], top_k=2)
    assert "a.mp4 has changed" in caplog.text


def test_another_machines_index_is_searched_without_its_footage(
    find, walks, index, index_copy, tmp_path, caplog
):
    namesake = walks.write(tmp_path / "walks.mp4", walks.times[:5])
    with closing(sqlite3.connect(index_copy)) as connection, connection:
        connection.execute("UPDATE sources SET host = 'far away', path = ?", [str(namesake)])
    hits = find(7, index_copy, out_dir=tmp_path)
    assert [hit.frame for hit in hits] == [hit.frame for hit in find(7, index)]
    assert (tmp_path / "report.html").read_text().count("No picture") == len(hits)
    assert "as far away had it" in caplog.text


def test_no_match_keeps_the_ranking_and_allows_for_the_gallerys_size(
    model_file, walks, index, tmp_path
):
    model = shutil.copy(model_file, tmp_path)
    image, box = walks.query(0)

    def matches(calibration, gallery):
        add_to_description(model, calibration=calibration)
        PersonSearchInferencer(model)(image, gallery, box, 3, tmp_path)
        return [hit["match"] for hit in json.loads((tmp_path / "hits.json").read_text())]

    assert matches(None, walks.frame(0)) == [None] * 3
    steep = {"sizes": [3, 20], "thresholds": [0.7, 1.0], "crowd": 0, "ceiling": 0, "people": 9}
    assert matches(steep, walks.frame(0)) == [True, False, False]
    assert matches(steep, index) == [False] * 3
    assert "No match." in (tmp_path / "report.html").read_text()


def test_a_failed_search_leaves_no_results_that_pass_for_its_own(find, index, tmp_path):
    find(0, index, out_dir=tmp_path)
    written = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(UserError):
        find(0, tmp_path / "missing.db", out_dir=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [".mmps-previous"]
    assert {path.name: path.read_bytes() for path in tmp_path.glob(".mmps-previous/*")} == written
    find(0, index, out_dir=tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == written.keys()
