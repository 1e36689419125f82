"""Street scenes drawn from a seed, with people who differ in clothing, size and pose."""

import colorsys
import itertools
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

FRAME_SIZE = (256, 192)
_OVERSAMPLE = 2  # drawn large and shrunk, for smooth edges

Colour = tuple[int, int, int]

_CLOTHES: list[Colour] = [
    (205, 40, 40), (240, 140, 30), (235, 220, 60), (45, 160, 65), (60, 200, 210),
    (40, 70, 200), (135, 55, 175), (245, 150, 195), (240, 240, 240), (30, 30, 35),
]  # fmt: skip
_SKINS: list[Colour] = [(245, 205, 175), (205, 150, 105), (120, 80, 55)]
_HAIRS: list[Colour] = [(25, 20, 20), (105, 65, 30), (220, 185, 95), (170, 170, 170)]


@dataclass(frozen=True)
class Look:
    """What stays the same about a person from one scene to the next."""

    shirt: Colour
    trousers: Colour
    band: Colour | None  # across the chest
    skin: Colour
    hair: Colour
    build: float


def make_looks(count: int, rng: np.random.Generator) -> list[Look]:
    """Invent people. The first 100 all differ in shirt or trousers."""
    outfits = list(itertools.product(_CLOTHES, repeat=2))
    order = np.resize(rng.permutation(len(outfits)), count)
    return [
        Look(
            shirt=outfits[outfit][0],
            trousers=outfits[outfit][1],
            band=_pick(_CLOTHES, rng) if rng.random() < 0.4 else None,
            skin=_pick(_SKINS, rng),
            hair=_pick(_HAIRS, rng),
            build=rng.uniform(0.85, 1.2),
        )
        for outfit in order
    ]


def draw_scene(looks: list[Look], rng: np.random.Generator) -> tuple[Image.Image, np.ndarray]:
    """Draw the people side by side in a new street. Returns the frame and their corners."""
    width, height = (side * _OVERSAMPLE for side in FRAME_SIZE)
    canvas = Image.new("RGB", (width, height))
    _draw_street(ImageDraw.Draw(canvas), width, height, rng)
    boxes, lanes = [], rng.permutation(max(len(looks), 4))
    for look, lane in zip(looks, lanes, strict=False):
        nearness = rng.random()
        tall = height * (0.24 + 0.26 * nearness) * rng.uniform(0.92, 1.08)
        feet = np.array([lane + rng.uniform(0.3, 0.7), 0.6 + 0.37 * nearness])
        layer = Image.new("RGBA", canvas.size)
        _draw_person(ImageDraw.Draw(layer), look, feet * (width / len(lanes), height), tall, rng)
        canvas.paste(layer, mask=layer)
        boxes.append(layer.getbbox())
    light = rng.uniform(0.8, 1.1) * rng.uniform(0.96, 1.04, 3)
    pixels = np.asarray(canvas.reduce(_OVERSAMPLE)) * light
    pixels += rng.normal(0, 3, pixels.shape)
    frame = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    return frame, np.array(boxes, dtype=float).reshape(-1, 4) / _OVERSAMPLE


def _pick(colours: list[Colour], rng: np.random.Generator) -> Colour:
    return colours[rng.integers(len(colours))]


def _dull(rng: np.random.Generator, saturation: float = 0.3) -> tuple[int, ...]:
    rgb = colorsys.hsv_to_rgb(rng.random(), rng.uniform(0, saturation), rng.uniform(0.4, 0.75))
    return tuple(int(255 * channel) for channel in rgb)


def _draw_street(
    draw: ImageDraw.ImageDraw, width: int, height: int, rng: np.random.Generator
) -> None:
    kerb = height * rng.uniform(0.42, 0.54)
    draw.rectangle((0, 0, width, kerb), (175, 200, 220))
    draw.rectangle((0, kerb, width, height), _dull(rng, 0.12))
    left = 0.0
    while left < width:
        right, top = left + width * rng.uniform(0.12, 0.3), kerb * rng.uniform(0, 0.5)
        draw.rectangle((left, top, right, kerb), _dull(rng))
        glass = _dull(rng)
        for x in np.arange(left + 10, right - 20, 28):
            for y in np.arange(top + 12, kerb - 26, 34):
                draw.rectangle((x, y, x + 14, y + 18), glass)
        left = right
    for x in rng.uniform(0, width, 3):  # posts and bins, so that not all that stands is a person
        base, tall = rng.uniform(kerb, 0.75 * height), height * rng.uniform(0.08, 0.35)
        draw.rectangle((x, base - tall, x + 900 / tall, base), _dull(rng, 0.7))


def _draw_person(
    draw: ImageDraw.ImageDraw, look: Look, feet: np.ndarray, tall: float, rng: np.random.Generator
) -> None:
    lean, stride, swing = rng.uniform(-0.08, 0.08), rng.uniform(0.04, 0.16), rng.uniform(0.02, 0.1)
    half = 0.105 * look.build

    def at(across: float, up: float) -> tuple[float, float]:
        return feet[0] + (across + lean * up) * tall, feet[1] - up * tall

    def limb(colour: Colour, thickness: float, *joints: tuple[float, float]) -> None:
        draw.line([at(*joint) for joint in joints], colour, round(thickness * tall), "curve")

    def disc(colour: Colour, across: float, up: float, radius: float) -> None:
        draw.ellipse((at(across - radius, up + radius), at(across + radius, up - radius)), colour)

    for side in (-1, 1):
        knee, hand = side * stride * rng.uniform(0.6, 1.1), side * (half + swing)
        limb(look.trousers, half, (side * half / 2, 0.52), (knee, 0.27), (side * stride, 0.03))
        disc((45, 35, 30), side * stride, 0.035, 0.04)
        reach = rng.uniform(0.48, 0.62)
        limb(look.shirt, 0.06, (side * half, 0.81), (hand, 0.66), (hand, reach))
        disc(look.skin, hand, reach, 0.03)
    limb(look.shirt, 2 * half, (0, 0.84), (0, 0.5))
    if look.band:
        limb(look.band, 2 * half, (0, 0.72), (0, 0.65))
    disc(look.hair, 0, 0.925, 0.075)
    disc(look.skin, rng.uniform(-0.02, 0.02), 0.895, 0.06)
