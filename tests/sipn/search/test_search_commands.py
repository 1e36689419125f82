import json

import pytest

from mmps.errors import UserError
from mmps.images import write_image
from mmps.search.query import cut_out
from mmps_tools import index as index_tool
from mmps_tools import search as search_tool
from salr import storage
from tests.salr.crops import drawn_crops, small_salr


@pytest.fixture
def call(capsys):
    def call(tool, *arguments):
        tool.main([str(argument) for argument in arguments])
        return capsys.readouterr().out

    return call


def hits_in(folder):
    return json.loads((folder / "hits.json").read_text())


def test_index_list_search_and_drop(call, model_file, walks, video, tmp_path):
    out = ["--out", tmp_path / "i.db"]
    assert "in 16 frames" in call(index_tool, model_file, video, *out, "--fps", 2)
    assert "0:08 at 2 fps" in call(index_tool, *out, "--list")
    write_image(tmp_path / "crop.png", cut_out(*walks.query(7)))
    queries = [video, tmp_path / "crop.png", "--at", "0:04.2", "--box", *walks.box(7, 42)]
    rest = ["--gallery", out[1], "--out-dir", tmp_path, "--source", "walks.*", "--start", 4.5]
    assert "report.html" in call(search_tool, model_file, *queries, *rest)
    best = hits_in(tmp_path)[0]
    assert (best["source"], best["start"], best["end"]) == (str(video), 4, 5.5)
    assert best["time"] >= 4.5
    assert "Dropped 1 file" in call(index_tool, *out, "--drop", video)
    with pytest.raises(UserError, match="holds no source"):
        call(search_tool, model_file, *queries, *rest[:4])


def test_a_search_that_cannot_open_its_model_sets_the_old_hits_aside(call, video, tmp_path):
    (tmp_path / "hits.json").write_text("[]")
    with pytest.raises(UserError, match="There is no file"):
        call(search_tool, "none.pth", "q.jpg", "--gallery", video, "--out-dir", tmp_path)
    assert not (tmp_path / "hits.json").exists()


def test_a_salr_model_rescores_tiny_hits_and_searches_no_video(
    call, model_file, walks, video, index, tmp_path
):
    probes, gallery, *_ = zip(*drawn_crops()[:20], strict=True)
    salr = tmp_path / "salr.safetensors"
    storage.save(small_salr().fit(probes, gallery, range(20), range(20)), salr)
    query = [video, "--at", 0, "--box", *walks.box(0, 0), "--out-dir", tmp_path, "--top-k", 99]
    found = []
    for options in ([], ["--rescore", salr, "--rescore-height", 75]):
        call(search_tool, model_file, *query, "--gallery", index, *options)
        found.append([hit["box"] for hit in hits_in(tmp_path)])
    moved = [first for first, second in zip(*found, strict=True) if first != second]
    assert sorted(found[0]) == sorted(found[1])
    assert moved and all(y2 - y1 <= 75 for _, y1, _, y2 in moved)
    for footage in (video, index):
        with pytest.raises(UserError, match="searches no video or index"):
            call(search_tool, salr, *query, "--gallery", footage)
