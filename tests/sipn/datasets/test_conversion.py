import json
import shutil

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from mmps.errors import UserError
from mmps.images import read_image
from mmps_tools import convert
from sipn.datasets.checks import check_no_leak
from sipn.datasets.custom import read_custom
from sipn.datasets.dataset import CustomPersonDataset
from sipn.datasets.records import BAD_BOXES, frames_of_people
from sipn.datasets.splits import SPLITS
from tests.sipn.datasets.sources import footage
from tests.sipn.datasets.sources.footage import csv_text, expected_walks, walks, write_json
from tests.videos import write_video

ROWS = footage.tracks()


@pytest.fixture
def folder(tmp_path):
    footage.write_frames(tmp_path / "images")
    return tmp_path


def converted(kind, source, *options, out=None):
    out = out or source.parent / "out"
    convert.main([kind, str(source), "--out", str(out), *map(str, options)])
    return {split: read_custom(out, split) for split in SPLITS}


def from_csv(folder, text, *options):
    (folder / "a.csv").write_text(text, encoding="utf-8")
    return converted("csv", folder / "a.csv", *options)


def joined(splits):
    return [scene for scenes in splits.values() for scene in scenes]


def dropped(folder):
    return json.loads((folder / "out/conversion.json").read_text())["dropped"]


@pytest.mark.parametrize("seed", range(8))
def test_every_box_is_kept_and_no_frame_or_queried_person_is_on_two_sides(tmp_path, seed):
    for tint in range(3):
        footage.write_mot(tmp_path / f"mot/{tint}", ROWS, tint=tint)
    splits = converted("mot", tmp_path / "mot", "--seed", seed, "--holdout", 0.2)

    assert walks(joined(splits)) == sorted(3 * expected_walks(ROWS))
    assert len({scene.name for scene in joined(splits)}) == len(joined(splits)) == 120
    for name in ("holdout", "test"):
        assert 0.12 < len(splits[name]) / 120 < 0.26
        others = frames_of_people(joined({**splits, name: []}))
        own = frames_of_people(splits[name])
        queried = {key for scene in splits[name] for key in scene.queries.keys.tolist()}
        assert len(queried) >= 2
        assert all(len(own[key]) > 1 and key not in others for key in queried)
    assert len({scene.video for scene in splits["test"]}) == 3
    check_no_leak(splits)


def test_the_seed_alone_decides_the_result(folder):
    def result(rows, seed):
        from_csv(folder, csv_text(rows), "--seed", seed, "--overwrite")
        return [(folder / f"out/{split}.json").read_text() for split in SPLITS]

    assert result(ROWS, 0) == result(ROWS[::-1], 0) != result(ROWS, 1)


def test_the_result_is_coco_that_can_move_and_convert_again(folder):
    splits = from_csv(folder, csv_text(ROWS))
    moved = shutil.move(folder / "out", folder / "moved")
    shutil.rmtree(folder / "images")
    coco = COCO(moved / "train.json")
    assert len(coco.getAnnIds()) == sum(len(scene.people) for scene in splits["train"])
    assert len(CustomPersonDataset(data_root=str(moved))) == len(coco.getImgIds())
    again = converted("coco", moved / "train.json", out=folder / "again")
    assert walks(joined(again)) == walks(splits["train"])
    assert not frames_of_people(again["train"]).keys() & frames_of_people(splits["train"]).keys()


@pytest.mark.parametrize("kind", ["csv", "cvat", "coco", "mot"])
def test_the_annotated_frames_of_a_video_are_read_from_it(tmp_path, kind):
    times = np.cumsum([0] + [0.1, 0.3] * 15)  # nine frames short, at a variable rate
    write_video(tmp_path / "clip.mp4", [footage.pixels(n) for n in range(len(times))], times)
    rows, options = [row for row in ROWS if row[0] != 3], []
    source = tmp_path / "annotations"
    if kind == "csv":
        from_1 = [(frame + 1, *rest) for frame, *rest in rows]
        source.write_text(csv_text(from_1, "video,frame,id,x,y,w,h", "clip.mp4,{}"))
        options = ["--first-frame", 1]
    elif kind == "cvat":
        source.write_text(footage.cvat_tracks(rows))
    elif kind == "coco":
        document = footage.coco_document(rows) | {"videos": [{"id": 1, "file_name": "clip.mp4"}]}
        document["images"] = [
            {"id": 100 + n, "video_id": 1, "frame_id": n} for n in range(40) if n != 3
        ]
        write_json(source, document)
    else:
        shutil.rmtree(footage.write_mot(source := tmp_path, rows) / "img1")

    scenes = joined(converted(kind, source, *options, out=tmp_path / "out"))
    assert walks(scenes) == expected_walks([row for row in rows if row[0] < len(times)])
    for scene in scenes:
        assert scene.time == pytest.approx(times[scene.frame])
        assert read_image(scene.path)[0, 0] == pytest.approx(
            footage.pixels(scene.frame)[0, 0], abs=8
        )
    assert dropped(tmp_path) == {"frames past the end of their video": 9}


def test_people_who_barely_move_are_kept_once_a_second(folder):
    rows = [(f, 1, 2 + f / 100, 4, 8, 18) for f in range(40)]
    splits = from_csv(folder, csv_text(rows), "--fps", 10, "--test", 0)
    assert [scene.frame for scene in splits["train"]] == [0, 10, 20, 30]
    splits = from_csv(folder, csv_text(rows), "--test", 0, "--keep-all", "--overwrite")
    assert len(splits["train"]) == 40


def test_what_cannot_be_used_is_dropped_and_counted(folder, capsys):
    (folder / "images/000007.png").unlink()
    shutil.copy(folder / "images/000020.png", folder / "images/000021.png")
    bad = [(0, 90, 5, 5, 0, 9), (0, 91, 50, 50, -9, 9), (0, 92, "NaN", 5, 9, 9), ROWS[0]]
    bad += [(0, 93, 900, 5, 9, 9), (0, 94, -4, 50, 20, 90)]
    scenes = joined(from_csv(folder, csv_text(ROWS + bad)))
    assert dropped(folder) == {
        "frames that have no image": 1,
        BAD_BOXES: 4,
        "boxes marked twice": 1,
        "frames that are copies of another": 1,
    }
    assert "Dropped: 4 boxes that are empty" in capsys.readouterr().out
    assert [(0, 0, 50, 16, 14)] in walks(scenes)
    assert len(walks(scenes)) == len(expected_walks(ROWS)) + 1


def test_too_few_people_leave_out_the_holdout_and_then_refuse_a_test(folder, capsys):
    rows = [(4 * p + n, p, 10 * n, 4, 8, 18) for p in range(5) for n in range(4)]
    assert from_csv(folder, csv_text(rows), "--test", 0.4)["holdout"] == []
    assert "Too few people for a holdout" in capsys.readouterr().out
    before = (folder / "out/train.json").read_text()
    with pytest.raises(UserError, match=r"make no test set.*--test 0"):
        from_csv(folder, csv_text(rows[:8]), "--overwrite")
    assert (folder / "out/train.json").read_text() == before
    assert not list(folder.glob("out/.*"))


def test_odd_images_and_names_convert_and_load(tmp_path):
    rng, rows = np.random.default_rng(0), ["image,id,x,y,w,h"]
    for name, shape, dtype in [
        ("grey one.JPG", (40, 30), np.uint8),
        ("行人.png", (40, 30, 4), np.uint8),
        ("=deep.tif", (40, 30), np.uint16),
        ("tiny.bmp", (8, 8, 3), np.uint8),
    ]:
        Image.fromarray(rng.integers(0, 255, shape, dtype)).save(tmp_path / name)
        rows.append(f"{name},1,1,1,5,6")
    for stray in ("Thumbs.db", ".DS_Store"):
        (tmp_path / stray).write_bytes(b"\0")
    from_csv(tmp_path, "\n".join(rows), "--test", 0)
    dataset = CustomPersonDataset(data_root=str(tmp_path / "out"), pipeline=[{"type": "LoadScene"}])
    assert sorted(sample["img"].shape for sample in dataset) == [(8, 8, 3)] + 3 * [(40, 30, 3)]


def test_boxes_land_on_the_person_in_a_turned_photo(tmp_path):
    upright = np.zeros((64, 96, 3), np.uint8)
    upright[10:40, 70:80] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "000000.png", exif=exif)
    document = footage.coco_document([(0, 1, 70, 10, 10, 30)])
    (scene,) = converted("coco", write_json(tmp_path / "a.json", document), "--test", 0)["train"]
    x1, y1, x2, y2 = scene.people.boxes[0].astype(int)
    assert read_image(scene.path)[y1:y2, x1:x2].min() == 255
    dataset = CustomPersonDataset(data_root=tmp_path / "out", pipeline=[{"type": "LoadScene"}])
    assert np.array_equal(dataset[0]["img"], upright)

    document["images"][0].update(width=64, height=96)
    with pytest.raises(UserError, match=r"is 96x64, but is annotated as 64x96.*upright"):
        converted("coco", write_json(tmp_path / "a.json", document), "--overwrite")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (csv_text([(*r, "car") for r in ROWS], "image,id,x,y,w,h,label"), [], "categories are car"),
        (csv_text([(f, -1, *box) for f, _, *box in ROWS]), [], "Nobody .* has an id"),
        (csv_text(ROWS, image="gone{}.png"), [], "such as gone0.png.*--images"),
        (csv_text([(0, 1, 0.1, 0.1, 0.5, 0.5)]), [], "not shares"),
        (csv_text(ROWS, "image,id,x1,y1,x2,y2"), [], "sizes and corners"),
        (csv_text(ROWS), ["--test", 20], "shares of the frames"),
    ],
    ids=range(6),
)
def test_annotations_that_make_no_dataset_say_why(folder, text, options, message):
    with pytest.raises(UserError, match=message):
        from_csv(folder, text, *options)
    assert not (folder / "out").exists()


def test_a_truncated_image_is_named(folder):
    path = folder / "images/000005.png"
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(UserError, match=r"000005\.png"):
        from_csv(folder, csv_text(ROWS))


def test_nothing_is_overwritten_unasked(folder):
    from_csv(folder, csv_text(ROWS))
    with pytest.raises(UserError, match="Pass --overwrite"):
        from_csv(folder, csv_text(ROWS))
    with pytest.raises(UserError, match="already holds its own images"):
        converted("csv", folder / "a.csv", "--overwrite", out=folder)
    with pytest.raises(UserError, match="holds the frames that are being converted"):
        converted("coco", folder / "out/train.json", "--overwrite", out=folder / "out")


def test_a_newer_format_is_refused(folder):
    from_csv(folder, csv_text(ROWS))
    path = folder / "out/train.json"
    path.write_text(path.read_text().replace('"mmps_format": 1', '"mmps_format": 2'))
    with pytest.raises(UserError, match="newer mmps"):
        read_custom(folder / "out", "train")


def tints(scenes):
    """Pair each video with the red of its frames."""
    return {(scene.video, int(read_image(scene.path)[0, 0, 2])) for scene in scenes}


@pytest.mark.parametrize("elsewhere", [False, True])
def test_each_sequence_gets_its_own_frames_at_any_depth(tmp_path, elsewhere):
    for name, tint in [("a", 1), ("day2/b", 2)]:
        sequence = footage.write_mot(tmp_path / "mot" / name, ROWS, tint=tint)
        if elsewhere:
            shutil.move(sequence / "img1", tmp_path / "frames" / sequence.name / "img1")
    splits = converted("mot", tmp_path / "mot", *["--images", tmp_path / "frames"] * elsewhere)
    assert tints(joined(splits)) == {("a", 1), ("b", 2)}
    if elsewhere:
        with pytest.raises(UserError, match="would both be read from"):
            converted("mot", tmp_path / "mot", "--images", tmp_path / "frames/a", "--overwrite")


def test_footage_given_twice_counts_once_or_is_refused(tmp_path):
    for name in "ab":
        footage.write_mot(
            tmp_path / "mot" / name,
            [r for r in ROWS if (r[0] < 25) == (name == "a") or 15 < r[0] < 30],
        )
    assert walks(joined(converted("mot", tmp_path / "mot"))) == expected_walks(ROWS)
    footage.write_mot(tmp_path / "mot/c", [(f, p, x + 1, *rest) for f, p, x, *rest in ROWS])
    with pytest.raises(UserError, match=r"is a copy of .* but has other boxes"):
        converted("mot", tmp_path / "mot", "--overwrite")


def test_clips_whose_people_never_leave_are_split_whole(tmp_path):
    rows = [(f, p, 2 + f % 2 * 40, 20 * p, 8, 18) for f in range(30) for p in range(3)]
    for tint in range(10):
        footage.write_mot(tmp_path / f"mot/{tint}", rows, tint=tint)
    splits = converted("mot", tmp_path / "mot")
    assert [len({scene.video for scene in splits[name]}) for name in SPLITS] == [7, 1, 2]


def test_a_slow_video_is_thinned_by_its_true_times(tmp_path):
    write_video(tmp_path / "clip.mp4", [footage.pixels(n) for n in range(8)], np.arange(8) / 2)
    text = csv_text([(f, 1, 2, 4, 8, 18) for f in range(8)], "frame,id,x,y,w,h", "{}")
    assert [scene.time for scene in from_csv(tmp_path, text, "--test", 0)["train"]] == [0, 1, 2, 3]


def test_boxes_are_stretched_with_a_video_whose_pixels_are_not_square(tmp_path):
    frames = [footage.pixels(n) for n in range(4)]
    for frame in frames:
        frame[4:22, 20:28] = 255
    write_video(tmp_path / "clip.mp4", frames, np.arange(4), stretch=2)
    text = csv_text([(f, 1, 20, 4, 8, 18) for f in range(4)], "frame,id,x,y,w,h", "{}")
    scene = from_csv(tmp_path, text, "--test", 0)["train"][0]
    rows, columns = np.nonzero(np.array(Image.open(scene.path).convert("L")) > 127)
    assert scene.size == (192, 64)
    white = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert scene.people.boxes.tolist() == [white] == [[40, 4, 56, 22]]


def test_overwriting_never_takes_a_users_file(folder):
    from_csv(folder, csv_text(ROWS))
    (folder / "out/images/notes.txt").write_text("mine")
    with pytest.raises(UserError, match=r"notes\.txt is not the converter's"):
        from_csv(folder, csv_text(ROWS), "--overwrite")
