import numpy as np
import pytest
import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData

from sipn.datasets.collage import arrange, collage
from sipn.datasets.transforms import RandomLighting

CROWD = 255


def frame(number, size, boxes, keys, ignored=()):
    """A frame whose pixels hold its number and their own place, except in a crowd."""
    y, x = torch.meshgrid(torch.arange(size[1]), torch.arange(size[0]), indexing="ij")
    pixels = torch.stack([torch.full_like(x, number), x, y]).byte()
    for x1, y1, x2, y2 in ignored:
        pixels[0, y1:y2, x1:x2] = CROWD
    sample = DetDataSample()
    sample.gt_instances = InstanceData(
        bboxes=torch.tensor(boxes).float().view(-1, 4), person_keys=torch.tensor(keys).long()
    )
    sample.ignored_instances = InstanceData(bboxes=torch.tensor(ignored).float().view(-1, 4))
    return {"inputs": pixels, "data_samples": sample}


def collated(frames, seed, **options):
    np.random.seed(seed)
    batch = collage(frames, **options)
    return batch["inputs"][0], batch["data_samples"][0]


def covered(picture, *instances):
    mask = torch.zeros(picture.shape[1:], dtype=torch.bool)
    for x1, y1, x2, y2 in torch.cat([each.bboxes for each in instances]).int():
        mask[y1:y2, x1:x2] = True
    return mask


@pytest.mark.parametrize("seed", range(20))
def test_everybody_is_shown_whole_under_their_key_and_nobody_is_background(seed):
    rng, frames, places = np.random.default_rng(seed), [], {}
    for number in range(1, 5):
        size = rng.integers(90, 250, 2)
        corners = rng.integers(0, size - [20, 50], (rng.integers(4), 2))
        boxes = np.hstack([corners, corners + np.array([20, 50])]).tolist()
        keys = [len(places) + row for row in range(len(boxes))]
        places |= {key: (number, box) for key, box in zip(keys, boxes, strict=True)}
        frames.append(frame(number, size, boxes, keys, [(0, 0, 30, 30)] * (not boxes)))
    picture, sample = collated(frames, seed)

    assert sample.img_shape == picture.shape[1:]
    truth, whole = sample.gt_instances, set()
    for (x1, y1, x2, y2), key in zip(truth.bboxes.int(), truth.person_keys.tolist(), strict=True):
        number, (left, top, right, bottom) = places[key]
        shown, own = picture[:, y1:y2, x1:x2], frames[number - 1]["inputs"]
        x, y = shown[1:, 0, 0].tolist()
        assert torch.equal(shown, own[:, y : y + y2 - y1, x : x + x2 - x1])
        assert left <= x and top <= y and shown[0].numel() > 0.8 * 20 * 50
        if torch.equal(shown, own[:, top:bottom, left:right]):
            whole.add(key)
    assert whole == set(places)

    source, x, y = picture.int()
    people = source == CROWD
    for number, (left, top, right, bottom) in places.values():
        people |= (source == number) & (left <= x) & (x < right) & (top <= y) & (y < bottom)
    assert torch.equal(people, covered(picture, truth, sample.ignored_instances))


def test_sparse_frames_shrink_and_a_crowd_hardly_grows():
    sparse = [frame(1, (250, 250), [[100, 100, 116, 140]], [-1])] * 8
    assert collated(sparse, 0, uncut=0)[0][0].numel() < 250 * 250
    boxes = [[x, y, x + 40, y + 100] for x in range(0, 216, 12) for y in range(0, 156, 30)]
    assert collated([frame(1, (256, 256), boxes, [0] * len(boxes))], 0)[0][0].numel() < 1.5 * 256**2


def test_an_uncut_frame_shows_every_pixel():
    picture, _ = collated([frame(1, (200, 100), [[100, 40, 116, 80]], [3])], 0, uncut=1)
    assert len(picture[:, picture[0] == 1].unique(dim=1).T) == 200 * 100


def test_frames_with_nobody_give_background():
    picture, sample = collated([frame(1, (200, 100), [], []), frame(1, (3, 2), [], [])], 0)
    assert picture[0].any() and sample.gt_instances.bboxes.shape == (0, 4)
    assert sample.gt_instances.person_keys.dtype == torch.long


@pytest.mark.parametrize("seed", range(20))
def test_pieces_and_gaps_cover_the_picture_once(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 120, (rng.integers(1, 30), 2))
    size, corners, gaps = arrange(list(sizes))
    layers = np.zeros(size, int)
    for x1, y1, x2, y2 in [*np.hstack([corners, corners + sizes]), *gaps]:
        assert x2 <= size[0] and y2 <= size[1]
        layers[x1:x2, y1:y2] += 1
    assert (layers == 1).all()


def test_lighting_moves_all_channels_along_one_line_and_saturates():
    image = np.arange(255, dtype=np.uint8).reshape(1, -1, 3)
    lit = RandomLighting(gain=(1.5, 1.5), veil=20, prob=1)({"img": image})["img"]
    assert lit.dtype == np.uint8
    np.testing.assert_allclose(lit, np.minimum(1.5 * image + lit.min(), 255), atol=1)


@pytest.mark.parametrize("seed", range(4))
def test_a_frame_whose_people_are_all_outside_it_still_gives_a_picture(seed):
    picture, sample = collated([frame(1, (64, 48), [[200, 10, 210, 40]], [7])], seed)
    assert picture.numel() and not len(sample.gt_instances)
