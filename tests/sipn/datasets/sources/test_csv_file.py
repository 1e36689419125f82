import re

import pytest

from mmps.errors import UserError
from sipn.datasets.conversion import read_sources
from sipn.datasets.sources.annotations import Options
from tests.sipn.datasets.sources import footage
from tests.sipn.datasets.sources.footage import csv_text, expected_walks, walks

ROWS = footage.tracks()
CLEAN = csv_text(ROWS)


@pytest.fixture
def read(tmp_path):
    footage.write_frames(tmp_path / "images")

    def read(text, **options):
        (tmp_path / "a.csv").write_bytes(text.encode())
        return read_sources("csv", [tmp_path / "a.csv"], Options(**options)).scenes()

    return read


def decimal_commas(text, form=r"\1,\2"):
    return re.sub(r"(\d+)\.(\d+)", form, text)


SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": decimal_commas(CLEAN.replace(",", ";")),
    "quoted decimal commas": decimal_commas(CLEAN, r'"\1,\2"'),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces after commas": CLEAN.replace(",", " , "),
    "upper case": CLEAN.upper(),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,,,,\n\n"),
    "no last newline": CLEAN.rstrip(),
    "title": 'Gate 2, "north; 1\nsep=,\n\n' + CLEAN,
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "header twice": CLEAN + CLEAN.splitlines()[0],
    "other names": csv_text(ROWS, "File name,Track ID,Left (px),Top (px),Width,Height"),
    "ids as floats": csv_text([(f, f"{p}.0", *box) for f, p, *box in ROWS]),
    "another computer's paths": csv_text(ROWS, image=r"D:\shots\Images\{:06d}.PNG"),
    "no suffix": csv_text(ROWS, image="{:06d}"),
    "corners beside the image's size": csv_text(
        [(f, 96, 64, p, x, y, x + w, y + h, "Person") for f, p, x, y, w, h in ROWS]
        + [(0, 96, 64, 1, 1, 1, 9, 9, "car")],
        "filename,width,height,id,xmin,ymin,xmax,ymax,class",
    ),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it_gives_the_same_boxes(read, form):
    assert walks(read(SAVED[form])) == expected_walks(ROWS)


@pytest.mark.parametrize(
    "row", ['000000.png,1,"1,204",3.5,9,9', "000000.png,1,1204,3.500,9,9"], ids=["grouped", "plain"]
)
def test_thousands_are_read_where_the_file_shows_its_decimal_mark(read, row):
    assert read(f"image,id,x,y,w,h\n{row}")[0].people.boxes.tolist() == [[1204, 3.5, 1213, 12.5]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (decimal_commas(CLEAN), "line 2: it has 8 values for 6 columns"),
        ("image;id;x;y;w;h\n000000.png;1;1.204;3;9;9", "line 2: 1.204 may or may not"),
        ("image,id,x,y,w,h\n000000.png,2.14748E+09,1,3,9,9", "line 2: the id .* has lost digits"),
        ("image,id,x,y,w,h\n\n000000.png,1,left,3,9,9", "line 3: expected a number"),
        ('image,id,x,y,w,h\n"000000.png,1,1,3,9,9\n0', "line 2: .*quotation marks"),
        ("image,id,x,y,w,h\n,1,1,3,9,9", "line 2: the row names no image"),
        ("image,id,x,y,w,h,X\n", "two columns are called x"),
        ("image,x,y,w,h\n", "a person_id or track_id"),
        ("frame,id,x,y,w,h\n1,1,1,3,9,9", "exactly one video"),
    ],
)
def test_a_table_that_could_be_misread_names_the_cause(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text)


def test_an_id_in_two_videos_is_as_its_column_or_the_user_says(read, tmp_path):
    for video in "ab":
        footage.write_frames(tmp_path / video)
    rows = "a/000000.png,1,1,3,9,9\nb/000000.png,1,1,3,9,9"
    assert len(walks(read("image,person_id,x,y,w,h\n" + rows))) == 1
    assert len(walks(read("image,track_id,x,y,w,h\n" + rows))) == 2
    assert len(walks(read("image,id,x,y,w,h\n" + rows, ids="per-video"))) == 2
    with pytest.raises(UserError, match=r"id 1 in both a and b.*--ids"):
        read("image,id,x,y,w,h\n" + rows)


def test_a_name_never_finds_another_folders_frame(read, tmp_path):
    for video in "ab":
        footage.write_frames(tmp_path / video)
    with pytest.raises(UserError, match="could be"):
        read(CLEAN)
    for gone in ("a", "images"):
        (tmp_path / gone / "000000.png").unlink()
    assert read("image,id,x,y,w,h\na/000000.png,1,1,3,9,9") == []


@pytest.mark.parametrize(
    ("header", "image"), [("image", "{}/img1/000000.png"), ("video,image", "{},000000.png")]
)
def test_a_sequence_with_no_images_never_gets_anothers(read, tmp_path, header, image):
    footage.write_frames(tmp_path / "a/img1")
    (tmp_path / "images/000000.png").unlink()
    rows = [f"{image.format(video)},1,1,3,9,9" for video in "ba"]
    text = "\n".join([f"{header},track_id,x,y,w,h", *rows])
    if header == "image":
        assert [len(scene.people) for scene in read(text)] == [1]
    with pytest.raises(UserError, match=r"names both b/.* and a/"):
        read(text, images=tmp_path / "a")


@pytest.mark.parametrize("column", ["id", "track_id"])
@pytest.mark.parametrize("names", [("cam1_000", "cam2_000"), ("120007_900", "120008_100")])
def test_names_alone_never_decide_whether_an_id_goes_on(read, tmp_path, column, names):
    for n, name in enumerate(names):
        (tmp_path / f"images/00000{n}.png").rename(tmp_path / f"images/{name}.png")
    text = f"image,{column},x,y,w,h\n" + "\n".join(f"{name}.png,1,1,3,9,9" for name in names)
    with pytest.raises(UserError, match="--ids"):
        read(text)
    assert [len(walks(read(text, ids=ids))) for ids in ("shared", "per-video")] == [1, 2]


def test_a_track_ends_with_its_camera(read):
    rows = "000000.png,north,1,1,3,9,9\n000001.png,south,1,1,3,9,9"
    assert len(walks(read("image,camera,track_id,x,y,w,h\n" + rows))) == 2
