"""A short clip with known tracks, and its annotations as each tool would write them."""

import json

import numpy as np
from PIL import Image

SIZE = (96, 64)
FRAMES = 40


def tracks(step=9):
    """Return rows of (frame, person, x, y, w, h). Each person stays for five frames."""
    return [
        (frame, person, 2.5 + step * age, 4 + person % 3 * 20, 8.25, 18)
        for frame in range(FRAMES)
        for person in range(1, FRAMES // 2)
        if 0 <= (age := frame - 2 * (person - 1)) < 5
    ]


def pixels(frame, tint=0):
    """A frame says its number in its colour."""
    return np.full((*SIZE[::-1], 3), (frame % 7 * 35, frame // 7 * 35, tint), np.uint8)


def write_frames(folder, name="{:06d}.png", first=0, tint=0):
    folder.mkdir(parents=True, exist_ok=True)
    for frame in range(FRAMES):
        Image.fromarray(pixels(frame, tint)[..., ::-1]).save(folder / name.format(frame + first))


def write_mot(folder, rows, tail="1,-1,-1,-1", tint=0):
    write_frames(folder / "img1", first=1, tint=tint)
    (folder / "gt").mkdir()
    lines = [f"{f + 1},{p},{x + 1},{y + 1},{w},{h},{tail}\n" for f, p, x, y, w, h in rows]
    (folder / "gt/gt.txt").write_text("".join(lines))
    return folder


def csv_text(rows, header="image,person_id,x,y,w,h", image="{:06d}.png"):
    lines = [",".join(map(str, [image.format(frame), *rest])) for frame, *rest in rows]
    return "\n".join([header, *lines, ""])


def coco_document(rows, id_key="person_id", category="person"):
    images = [
        {"id": 100 + n, "file_name": f"{n:06d}.png", "width": SIZE[0], "height": SIZE[1]}
        for n in range(FRAMES)
    ]
    annotations = [
        {"image_id": 100 + frame, "category_id": 3, "bbox": box, id_key: person}
        for frame, person, *box in rows
    ]
    categories = [{"id": 3, "name": category}, {"id": 4, "name": "car"}]
    return {"images": images, "annotations": annotations, "categories": categories}


def write_json(path, document):
    path.write_text(json.dumps(document))
    return path


def _box(x, y, w, h):
    return f'xtl="{x}" ytl="{y}" xbr="{x + w}" ybr="{y + h}"'


def cvat_images(rows):
    images = [
        f'<image id="{n}" name="{n:06d}.png" width="{SIZE[0]}" height="{SIZE[1]}">'
        + "".join(
            f'<box label="Person" {_box(*box)}><attribute name="ID">{person}</attribute></box>'
            for frame, person, *box in rows
            if frame == n
        )
        + "</image>"
        for n in range(FRAMES)
    ]
    return f'<?xml version="1.0" encoding="utf-8"?><annotations>{"".join(images)}</annotations>'


def cvat_tracks(rows, video="clip.mp4"):
    size = f"<original_size><width>{SIZE[0]}</width><height>{SIZE[1]}</height></original_size>"
    elements = [
        f'<track id="{track}" label="pedestrian">'
        + "".join(
            f'<box frame="{f}" outside="0" {_box(*box)}/>' for f, p, *box in rows if p == track
        )
        + f'<box frame="0" outside="1" {_box(0, 0, 5, 5)}/></track>'
        for track in sorted({row[1] for row in rows})
    ]
    meta = f"<meta><task>{size}<source>{video}</source></task></meta>"
    return f"<annotations>{meta}{''.join(elements)}</annotations>"


def walks(scenes):
    """Return each person's (frame, x, y, w, h) rows, without their key."""
    seen = {}
    for scene in scenes:
        for (x1, y1, x2, y2), key in zip(scene.people.boxes, scene.people.keys, strict=True):
            seen.setdefault(key, []).append((scene.frame, x1, y1, x2 - x1, y2 - y1))
    return sorted(map(sorted, seen.values()))


def expected_walks(rows):
    return sorted(
        [(f, *box) for f, p, *box in rows if p == person] for person in {row[1] for row in rows}
    )
