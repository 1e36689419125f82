"""Writing videos whose every frame and timestamp is known."""

from fractions import Fraction

import av
import numpy as np

MILLISECOND = Fraction(1, 1000)


def write_video(path, frames, times, rotation=0, mirrored=False, codec="libx264", **options):
    """Encode upright BGR frames, stored turned as a phone stores them if ``rotation`` is given."""
    with av.open(str(path), "w", container_options=options) as container:
        steps = np.diff(times)
        steady = len(steps) and np.ptp(steps) < 1e-9
        rate = Fraction(1 / steps[0]).limit_denominator(1001) if steady else 25
        quality = {"crf": "14", "preset": "veryfast"} if codec == "libx264" else {}
        stream = container.add_stream(codec, rate, {"g": "12", **quality})
        stream.codec_context.time_base = tick = 1 / rate if steady else MILLISECOND
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        for index, (pixels, time) in enumerate(zip(frames, times, strict=True)):
            stored = np.rot90(pixels[:, ::-1] if mirrored else pixels, -rotation // 90)
            if index == 0:
                stream.height, stream.width = stored.shape[:2]
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(stored), "bgr24")
            frame.pts, frame.time_base = round(time / tick), tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
