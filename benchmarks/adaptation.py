"""Score a model with and without adaptation on whole sequences, short clips and near-empty ones.

PRW-c6 gives only its training frames. VIPeR's crops have no neighbouring frames to learn from, so
they are scored as they are, and centred on each camera's mean.
"""

import argparse
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from mmps.images import read_image
from salr.datasets.readers import read_viper
from salr.evaluation.cmc import cmc
from sipn.adaptation.tracks import unit
from sipn.datasets.conversion import read_sources
from sipn.datasets.prw import read_prw
from sipn.datasets.records import Dropped, frames_of_people
from sipn.datasets.sources.annotations import Options
from sipn.datasets.splits import measured
from sipn.evaluation.metric import adapted, scored
from sipn.evaluation.protocols import Protocol
from sipn.search.runtime import open_runtime

MOT = ("ETH-Sunnyday", "TUD-Stadtmitte", "MOT16-05")
CLIP_LENGTHS = (10, 20, 40, 80, 160)


def sequences(data, names):
    for name in names:
        if name in MOT:
            scenes = read_sources("mot", [data / "MOT" / name], Options()).scenes()
        else:
            scenes = read_prw(data / name, "train")
        scenes = measured(sorted(scenes, key=lambda scene: scene.frame))
        yield name, [scene.clipped(Dropped()) for scene in scenes]


def with_queries(frames):
    """Query everyone who is seen twice, in up to four of their frames."""
    rows = [[] for _ in frames]
    for seen in frames_of_people([scene for scene, _, _ in frames]).values():
        picks = np.unique(np.linspace(0, len(seen) - 1, 6)[1:-1].round().astype(int))
        for frame, row in np.array(list(seen.items()))[picks] if len(seen) > 1 else []:
            rows[frame].append(row)
    return [
        (replace(scene, queries=scene.people[own]), found, everyone[own])
        for (scene, found, everyone), own in zip(frames, rows, strict=True)
    ]


def both(frames):
    """Return mAP as it is and adapted, with None where adapting is skipped or nobody is sought."""
    results = with_queries(frames)
    if not any(len(scene.queries) for scene, _, _ in results):
        return None, None
    return [
        each and scored(each, Protocol("whole"))["search/mAP"]
        for each in (results, adapted(results))
    ]


def report(name, frames):
    sparse = [frame for frame in frames if len(frame[0].people) <= 1]
    for title, chosen in ((name, frames), (f"{name}, frames of one person at most", sparse)):
        before, after = both(chosen)
        if before is not None:
            print(
                f"{title}: {before:.1f}, adapted {'skipped' if after is None else f'{after:.1f}'}"
            )
    clips = [
        both(frames[start : start + length])
        for length in CLIP_LENGTHS
        for start in range(0, len(frames) - length + 1, length // 2)
    ]
    gains = [after - before for before, after in clips if after is not None]
    spread = f", by {min(gains):+.1f} to {max(gains):+.1f}" if gains else ""
    print(f"{name}, {len(clips)} clips: {len(gains)} adapted{spread}", flush=True)


def viper(network, root):
    crops = read_viper(root)
    people, sides = [], []
    for camera in ("cam_a", "cam_b"):
        own = sorted((crop for crop in crops if crop.camera == camera), key=lambda c: c.person)
        images = [read_image(crop.path) for crop in own]
        boxes = [np.array([0, 0, *image.shape[1::-1]], float) for image in images]
        sides.append(np.array(list(map(network.embed_query, images, boxes))))
        people = np.array([crop.person for crop in own])
    rng = np.random.default_rng(0)
    halves = [rng.permutation(len(people))[: len(people) // 2] for _ in range(10)]
    for title, centring in (("as it is", 0), ("centred on each camera", 1)):
        ranks = []
        for half in halves:
            probes, gallery = (unit(x[half] - centring * x[half].mean(axis=0)) for x in sides)
            ranks.append(cmc(probes @ gallery.T, people[half], people[half])[0])
        print(f"VIPeR rank-1, {title}: {np.mean(ranks):.1f} ± {np.std(ranks, ddof=1):.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path, help="a folder that holds MOT, PRW-c6 and VIPeR")
    parser.add_argument("--only", nargs="+", default=[*MOT, "PRW-c6", "VIPeR"])
    args = parser.parse_args()
    network = open_runtime(args.model, None, None)
    logging.disable(logging.WARNING)
    for name, scenes in sequences(args.data, [name for name in args.only if name != "VIPeR"]):
        frames = [(s, *network(read_image(s.path), s.people.boxes)) for s in scenes]
        report(name, frames)
        report(f"{name}, every third frame", frames[::3])
    if "VIPeR" in args.only:
        viper(network, args.data / "VIPeR")


if __name__ == "__main__":
    main()
