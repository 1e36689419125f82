import csv
import io
import os
import shutil

import numpy as np
import pytest
from PIL import Image

from mmps.search.hits import Findings, Hit
from mmps.search.report import write_results
from tests.videos import write_video

HOSTILE = "<img src=x onerror=\"document.title='ran'\"><script>alert(1)<%2Fscript>  &amp;'.mp4"
BOX = [20.0, 10, 44, 40]


def plain(red):
    return np.full((48, 64, 3), (0, 0, red), np.uint8)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Three hits: two in a video whose frame n has the red 20 n, and one whose file is gone."""
    folder = tmp_path_factory.mktemp("report")
    video = write_video(folder / "v.mp4", map(plain, range(0, 220, 20)), np.arange(11) * 10.0)
    hits = [
        Hit(HOSTILE, BOX, 0.9, True, frame=6, time=60.0, start=50.0, end=70.0),
        Hit(HOSTILE, BOX, 0.5, False, frame=10, time=100.0, start=100.0, end=100.0),
        Hit("=1+1.jpg", BOX, -0.25, False),
    ]
    findings = Findings(hits, 1234, [video, video, None], {HOSTILE: 100, "转.mp4": 5}, 0.7)
    write_results(folder, [(plain(255), BOX)], findings)
    return folder


@pytest.fixture(scope="module")
def page(results, tmp_path_factory):
    if not (driver := shutil.which("chromedriver")):
        pytest.skip("needs Chromium and chromedriver")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    quiet = ["background-networking", "component-update", "sync", "quic", "gpu"]
    for flag in ["--headless", "--no-first-run", *(f"--disable-{name}" for name in quiet)]:
        options.add_argument(flag)
    if os.geteuid() == 0:  # Chromium does not start as root otherwise
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        browser.set_window_size(1200, 1400)
        alone = tmp_path_factory.mktemp("alone") / "report.html"
        browser.get(shutil.copy(results / "report.html", alone).as_uri())
        yield browser


def select(page, selector):
    return page.find_elements("css selector", selector)


def test_the_page_alone_shows_the_query_and_each_hits_own_frame(page):
    assert [image.get_property("naturalWidth") > 0 for image in select(page, "img")] == [True] * 6
    for image, red in zip(select(page, "img.scene"), [255, 120, 200], strict=True):
        shot = np.asarray(Image.open(io.BytesIO(image.screenshot_as_png)))
        assert np.median(shot[..., 0]) == pytest.approx(red, abs=6)
    assert select(page, "#verdict")[0].text == "1 of 3 hits is a match."
    assert "from 0:50.000 to 1:10.000. Shown at 1:00.000, frame 6" in select(page, ".times")[0].text
    assert "No picture" in select(page, "#hit-3")[0].text
    assert page.get_log("browser") == []


def test_a_file_name_stays_text(page):
    names = [element.text for element in select(page, ".source")]
    assert names == [HOSTILE, "转.mp4", HOSTILE, HOSTILE, "=1+1.jpg"]
    assert page.title == "Person search"
    assert not select(page, "script")


def test_the_timeline_places_each_hit_and_links_to_it(page):
    track, (first, last) = select(page, ".track")[0].rect, select(page, ".track a")
    assert (first.rect["x"] - track["x"]) / track["width"] == pytest.approx(0.5, abs=0.01)
    assert first.rect["width"] / track["width"] == pytest.approx(0.2, abs=0.01)
    assert last.rect["x"] + last.rect["width"] == pytest.approx(track["x"] + track["width"], abs=3)
    last.click()
    assert [card.get_attribute("id") for card in select(page, ":target")] == ["hit-2"]


def test_the_page_fits_a_phone(page):
    page.set_window_size(500, 900)
    assert page.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    page.set_window_size(1200, 1400)


def test_the_table_holds_the_hits_and_no_formula(results):
    with (results / "hits.csv").open(encoding="utf-8-sig", newline="") as file:
        first, _, third = csv.DictReader(file)
    expected = {"rank": "1", "source": HOSTILE, "frame": "6", "start": "50.0", "x2": "44"}
    assert first.items() >= (expected | {"match": "True"}).items()
    assert (third["source"], third["time"], third["score"]) == ("'=1+1.jpg", "", "-0.25")
