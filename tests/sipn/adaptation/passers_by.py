"""Embeddings of people who pass by, in which pose and light hide who is who."""

import numpy as np

from sipn.adaptation.tracks import Footage, unit

LENGTH = 48


def passers_by(seed, people=60, stay=12, every=4, camera="gate", tint=0.0, looks=None):
    """Someone enters ``every`` few frames. Returns the footage, and who each row is."""
    world, rng = np.random.default_rng(0), np.random.default_rng(seed)
    common, nuisance = world.normal(size=LENGTH), world.normal(size=(3, LENGTH))
    looks = rng.normal(size=(people, LENGTH)) if looks is None else looks
    who = np.arange(len(looks)).repeat(stay)
    frames = who * every + np.tile(np.arange(stay), len(looks))
    pose = rng.normal(size=(len(looks), stay, 3)).cumsum(axis=1).reshape(-1, 3) * 0.3
    raw = 3 * common + looks[who] + pose @ nuisance + 0.3 * rng.normal(size=(len(who), LENGTH))
    raw += tint * rng.normal(size=LENGTH)
    order = np.lexsort((rng.random(len(who)), frames))
    cameras = np.full(len(who), camera, object)
    return Footage(unit(raw).astype(np.float32), frames, cameras)[order], who[order]


def in_turn(*parts):
    frames = [(f.cameras[rows.start], f.embeddings[rows]) for f in parts for rows in f.crowds]
    return Footage.of(frames, 10**9)
