"""Writing videos whose every frame and timestamp is known."""

from fractions import Fraction

import av
import numpy as np

from sipn.datasets.drawing import draw_scene, make_looks

MILLISECOND = Fraction(1, 1000)


def write_video(
    path,
    frames,
    times,
    rotation=0,
    mirrored=False,
    codec="libx264",
    encoder=None,
    cut=0,
    stretch=None,
    **options,
):
    """Encode upright BGR frames, stored turned as a phone stores them if ``rotation`` is given.

    ``cut`` leaves out the first packets, as a recorder's export may.
    """
    with av.open(str(path), "w", container_options=options) as container:
        steps = np.diff(times)
        steady = len(steps) and np.ptp(steps) < 1e-9
        rate = Fraction(1 / steps[0]).limit_denominator(1001) if steady else 25
        quality = {"crf": "14", "preset": "veryfast"} if codec == "libx264" else {}
        stream = container.add_stream(codec, rate, {"g": "12", **quality, **(encoder or {})})
        packets = []
        stream.codec_context.time_base = tick = 1 / rate if steady else MILLISECOND
        if stretch:
            stream.codec_context.sample_aspect_ratio = Fraction(stretch)
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        for index, (pixels, time) in enumerate(zip(frames, times, strict=True)):
            stored = np.rot90(pixels[:, ::-1] if mirrored else pixels, -rotation // 90)
            if index == 0:
                stream.codec_context.height, stream.codec_context.width = stored.shape[:2]
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(stored), "bgr24")
            frame.pts, frame.time_base = round(time / tick), tick
            packets += stream.encode(frame)
        container.mux((packets + stream.encode())[cut:])
    return path


class Walks:
    """Four shots of two seconds, in each of which three new people cross the frame."""

    RATE, SHOT = 10, 20

    def __init__(self):
        rng = np.random.default_rng(3)
        self.looks = make_looks(100, rng)[70:83]  # whom the trained model has not seen
        self.shots = [draw_scene(self.looks[n : n + 3], rng) for n in range(0, 12, 3)]
        self.count = len(self.shots) * self.SHOT
        self.times = np.arange(self.count) / self.RATE

    def frame(self, index):
        picture, _ = self.shots[index // self.SHOT % len(self.shots)]
        return np.roll(np.asarray(picture)[..., ::-1], self._shift(index), axis=1)

    def box(self, person, index):
        assert person // 3 == index // self.SHOT
        return self.shots[person // 3][1][person % 3] + [self._shift(index), 0] * 2

    def query(self, person):
        """Return a new scene and the box in it of one person. Person 12 is in no shot."""
        picture, (box,) = draw_scene([self.looks[person]], np.random.default_rng(person))
        return np.array(picture)[..., ::-1], box

    def write(self, path, times=None, **options):
        times = self.times if times is None else times
        return write_video(path, map(self.frame, range(len(times))), times, **options)

    def _shift(self, index):
        return index % self.SHOT - self.SHOT // 2
