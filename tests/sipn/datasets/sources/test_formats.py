import json

import numpy as np
import pytest

from mmps.errors import UserError
from sipn.datasets.conversion import read_sources
from sipn.datasets.records import UNLABELLED, frames_of_people
from sipn.datasets.sources.annotations import Options
from tests.sipn.datasets.sources import footage
from tests.sipn.datasets.sources.footage import expected_walks, walks, write_json

ROWS = footage.tracks()
EXPECTED = expected_walks(ROWS)


def read(kind, *sources, **options):
    return read_sources(kind, sources, Options(**options)).scenes()


@pytest.fixture
def folder(tmp_path):
    footage.write_frames(tmp_path / "images")
    return tmp_path


@pytest.mark.parametrize("tail", ["1,-1,-1,-1", "1,4.48,5.5,0", "1,1,0.875", "1,1,1", "1"])
def test_mot_is_read_in_either_layout_with_its_pixels_counted_from_1(tmp_path, tail):
    assert walks(read("mot", footage.write_mot(tmp_path, ROWS, tail))) == EXPECTED


def test_mot16s_other_classes_are_dropped_and_its_doubtful_people_ignored(tmp_path):
    footage.write_mot(tmp_path, [])
    kinds = ["1,1,0.9", "0,1,1", "1,1,0.1", "0,7,1", "0,3,1"]
    lines = [f"1,{n},{n + 1},1,9,9,{kind}" for n, kind in enumerate(kinds)]
    (tmp_path / "gt/gt.txt").write_text("\n".join(lines))
    marked = read_sources("mot", [tmp_path], Options())
    (scene,) = marked.scenes()
    assert (scene.people.boxes[:, 0].tolist(), scene.ignored.boxes[:, 0].tolist()) == (
        [0],
        [1, 2, 3],
    )
    assert marked.dropped == {"boxes of other categories": 1}

    (tmp_path / "gt/labels.txt").write_text("car\nbus\nPedestrian\n")
    (tmp_path / "gt/gt.txt").write_text("1,1,1,1,9,9,1,1,1\n1,2,5,1,9,9,1,3,1")
    assert read("mot", tmp_path)[0].people.boxes[:, 0].tolist() == [4]


def test_track_1_of_two_sequences_is_two_people_even_under_one_name(tmp_path):
    for part in ("a", "b"):
        footage.write_mot(tmp_path / part / "seq", ROWS)
    (tmp_path / "a/seq/seqinfo.ini").write_text("[Sequence]\nframeRate=10\n")
    for sources in ([tmp_path], [tmp_path / "a", tmp_path / "b/seq", tmp_path / "a"]):
        scenes = read("mot", *sources)
        assert len(frames_of_people(scenes)) == 2 * len(EXPECTED)
        assert [scene.time for scene in scenes if scene.frame == 5] == [0.5, None]
    assert len(frames_of_people(read("mot", tmp_path, ids="shared"))) == len(EXPECTED)


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n").rstrip(),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", " "),
        lambda text: "My tracks\nframe,id,x,y,w,h,conf,a,b,c\n" + text.replace(",", ", "),
    ],
    ids=["windows", "decimal commas", "spaces", "title"],
)
def test_mot_rows_as_people_save_them_are_the_same(tmp_path, resave):
    path = footage.write_mot(tmp_path, ROWS, "1,1,0.875") / "gt/gt.txt"
    path.write_bytes(resave(path.read_text()).encode())
    assert walks(read("mot", tmp_path)) == EXPECTED


def test_mot_rows_with_decimal_commas_between_commas_are_refused(tmp_path):
    path = footage.write_mot(tmp_path, ROWS) / "gt/gt.txt"
    path.write_text(path.read_text().replace(".", ","))
    with pytest.raises(UserError, match=r"line 1: .*decimal commas"):
        read("mot", tmp_path)


@pytest.mark.parametrize(
    ("id_key", "category"), [("person_id", "Person"), ("track_id", "pedestrian"), ("PID", "person")]
)
def test_coco_is_read_with_identities_or_tracks(folder, id_key, category):
    document = footage.coco_document(ROWS, id_key, category)
    document["annotations"].append({"image_id": 100, "category_id": 4, "bbox": [1, 1, 5, 5]})
    assert walks(read("coco", write_json(folder / "a.json", document))) == EXPECTED


@pytest.mark.parametrize(("id_key", "more"), [("track_id", 2), ("person_id", 0)])
def test_a_coco_track_ends_with_its_video_and_an_identity_does_not(folder, id_key, more):
    document = footage.coco_document(ROWS, id_key)
    for n, image in enumerate(document["images"]):
        image["video_id"] = n // 20  # two people walk across the cut
    assert len(walks(read("coco", write_json(folder / "a.json", document)))) == len(EXPECTED) + more


def test_any_id_is_a_person_but_the_ones_that_mean_nobody(folder):
    people, nobody = (
        [0, 5555, 2**31 + 1, 2**70, 2**70 + 1, "anna", "1.1"],
        [None, -1, -2, "", "N/A"],
    )
    same = ["0", "005555", float(2**31 + 1), str(2**70), 2**70 + 1, " Anna", "1.1"]
    document = footage.coco_document([(0, p, 1, 1, 5, 5) for p in [*people, *same, *nobody, 7]])
    del document["annotations"][-1]["person_id"]
    keys = read("coco", write_json(folder / "a.json", document))[0].people.keys
    assert len(set(keys[:7]) - {UNLABELLED}) == 7
    assert (keys[:7] == keys[7:14]).all()
    assert (keys[14:] == UNLABELLED).all()


def test_a_crowd_is_a_region_and_never_a_person(folder):
    document = footage.coco_document([(0, 7, 1, 1, 50, 50)])
    document["annotations"][0]["iscrowd"] = 1
    scene = read("coco", write_json(folder / "a.json", document))[0]
    assert (len(scene.people), scene.ignored.keys.tolist()) == (0, [UNLABELLED])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda d: d["annotations"][3].pop("bbox"), "lacks 'bbox'"),
        (lambda d: d["annotations"][3].update(bbox=[1, 2]), "is not as COCO's are"),
        (lambda d: d["images"][3].update(id=100), "two images with the id 100"),
        (lambda d: d.pop("images"), "is not COCO JSON"),
    ],
)
def test_damaged_coco_is_named(folder, damage, message):
    damage(document := footage.coco_document(ROWS))
    with pytest.raises(UserError, match=f"a.json.*{message}"):
        read("coco", write_json(folder / "a.json", document))


def test_cvat_is_read_for_images_and_for_tracks(folder):
    (folder / "a.xml").write_text(footage.cvat_images(ROWS))
    assert walks(read("cvat", folder / "a.xml")) == EXPECTED
    footage.write_frames(folder / "images", "frame_{:06d}.PNG")
    (folder / "a.xml").write_text(footage.cvat_tracks(ROWS))
    assert walks(read("cvat", folder / "a.xml")) == EXPECTED


def test_a_turned_cvat_box_gives_its_bounds(folder):
    text = footage.cvat_images([(0, 1, 20, 20, 20, 10)]).replace("<box ", '<box rotation="90" ')
    (folder / "a.xml").write_text(text)
    np.testing.assert_allclose(read("cvat", folder / "a.xml")[0].people.boxes, [[25, 15, 35, 35]])


@pytest.mark.parametrize("kind", ["mot", "coco", "csv", "cvat"])
@pytest.mark.parametrize("content", [b"", b"\xff\xfe1\x00", b"<annotations><image/>", b"[[[1"])
def test_a_file_that_is_something_else_is_named(tmp_path, kind, content):
    (path := tmp_path / "gt/gt.txt").parent.mkdir()
    path.write_bytes(content)
    with pytest.raises(UserError, match=r"gt\.txt"):
        read(kind, path)


def test_cvats_coco_export_takes_the_id_attribute_and_else_the_track(folder):
    document = footage.coco_document([(n, None, 1, 1, 5, 5) for n in range(4)], "unused")
    for annotation, person, track in zip(
        document["annotations"], ["1", "1", "", ""], [0, 7, 1, 1], strict=True
    ):
        annotation |= {"id": 5, "attributes": {"id": person, "track_id": track}}
    people = walks(read("coco", write_json(folder / "a.json", document)))
    assert [[row[0] for row in walk] for walk in people] == [[0, 1], [2, 3]]


def test_cvat_never_takes_another_tasks_frames(tmp_path):
    footage.write_frames(tmp_path / "lobby/images", "frame_{:06d}.PNG")
    (tmp_path / "clip.mp4").touch()
    (tmp_path / "a.xml").write_text(footage.cvat_tracks(ROWS))
    assert {scene.path.name for scene in read("cvat", tmp_path / "a.xml")} == {"clip.mp4"}


def test_mot_images_that_count_from_0_need_a_word(tmp_path):
    footage.write_frames(footage.write_mot(tmp_path, ROWS) / "img1")
    with pytest.raises(UserError, match="--first-frame"):
        read("mot", tmp_path)
    assert read("mot", tmp_path, first_frame=1)[0].path.name == "000000.png"


@pytest.mark.parametrize("kind", ["coco", "cvat"])
def test_json_and_xml_as_editors_save_them_are_the_same(folder, kind):
    text = json.dumps(footage.coco_document(ROWS), indent=1)
    text = text if kind == "coco" else footage.cvat_images(ROWS).replace("><", ">\n<")
    (folder / "a").write_bytes(("\ufeff\n" + text).replace("\n", "\r\n\r\n").encode())
    assert walks(read(kind, folder / "a")) == EXPECTED


@pytest.mark.parametrize("change", [{"bbox": "1234"}, {"person_id": [1]}, {"image_id": {}}])
def test_a_value_of_the_wrong_type_is_not_taken_for_a_box_or_a_name(folder, change):
    document = footage.coco_document(ROWS)
    document["annotations"][0].update(change)
    with pytest.raises(UserError, match=r"a\.json is not as COCO's are"):
        read("coco", write_json(folder / "a.json", document))
