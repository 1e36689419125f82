"""Time indexing beside decoding and inference alone, and watch its memory over an hour of video.

The video is a MOT sequence, looped. The two are timed in turns, with the model loaded.
The memory is that of the whole command, on one minute and on --minutes.
"""

import argparse
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import numpy as np

from mmps.images import read_image
from mmps.video import read_frames
from sipn.search.indexing import index_sources
from sipn.search.runtime import open_runtime

ROOT = Path(__file__).parents[1]
RATE, CLIP = 24, 120  # frames a second, and in one loop
write_video = runpy.run_path(str(ROOT / "tests" / "videos.py"))["write_video"]


def looped(clip, path, seconds):
    """Repeat a clip without encoding it again."""
    with av.open(str(path), "w") as out:
        for loop in range(round(seconds * RATE / CLIP)):
            with av.open(str(clip)) as source:
                if loop == 0:
                    stream = out.add_stream_from_template(source.streams.video[0])
                for packet in filter(lambda packet: packet.size, source.demux()):
                    shift = round(loop * CLIP / RATE / packet.time_base)
                    packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                    packet.stream = stream
                    out.mux(packet)
    return path


def decode_and_infer(network, video, fps):
    batch = []
    for frame in read_frames(video):
        if frame.index % (RATE // fps) == 0:
            batch.append(frame.pixels())
        if len(batch) == network.batch_size:
            network.detect(batch)
            batch = []
    if batch:
        network.detect(batch)


def compare(args, video, index):
    network, rounds = open_runtime(args.model, None, args.runtime), []
    for _ in range(args.runs + 1):
        index.unlink(missing_ok=True)
        start = time.perf_counter()
        decode_and_infer(network, video, args.fps)
        middle = time.perf_counter()
        frames = index_sources(network, video, index, args.fps).frames
        rounds.append((middle - start, time.perf_counter() - middle))
    alone, indexing = map(statistics.median, zip(*rounds[1:], strict=True))  # the first warms up
    print(
        f"{frames} frames: decoding and inference {alone:.2f} s, indexing {indexing:.2f} s, "
        f"ratio {indexing / alone:.3f}, {frames / indexing:.1f} frames a second",
        flush=True,
    )


def peak_memory(args, video, index):
    index.unlink(missing_ok=True)
    command = [ROOT / "tools" / "index.py", args.model, video, "--out", index, "--fps", args.fps]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(
        [sys.executable, *map(str, command), "--runtime", args.runtime], **quiet
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_maxrss / 1e3


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("sequence", type=Path, help="a MOT sequence")
    parser.add_argument("--fps", type=int, default=4, choices=[1, 2, 4, 8, 24])
    parser.add_argument("--runtime", default="torch")
    parser.add_argument("--runs", type=int, default=3, help="0 leaves the timing out")
    parser.add_argument("--seconds", type=int, default=20, help="of video in a timed run")
    parser.add_argument("--minutes", type=int, default=60, help="0 leaves the memory out")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        clip, video, index = (Path(folder, name) for name in ("clip.mp4", "video.mp4", "index.db"))
        frames = sorted((args.sequence / "img1").glob("*.jpg"))[:CLIP]
        write_video(clip, map(read_image, frames), np.arange(CLIP) / RATE)
        # Memory first: a child's peak starts from its parent's, which has no model yet.
        for minutes in (1, args.minutes) if args.minutes else ():
            memory = peak_memory(args, looped(clip, video, 60 * minutes), index)
            size = index.stat().st_size / 1e6
            print(
                f"{minutes} min: {memory:.0f} MB of memory, an index of {size:.1f} MB", flush=True
            )
        if args.runs:
            compare(args, looped(clip, video, args.seconds), index)


if __name__ == "__main__":
    main()
