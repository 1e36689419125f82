"""Decoding video. Every tool reads through here, so all agree on pixels, numbers and times.

Frames are numbered from 0 in the order shown. A time is in seconds from the video's start, as a
player shows it, and comes from the frame's own timestamp. Pixels are those that a player shows
too: upright, and stretched where the stored ones are not square.
"""

import itertools
import logging
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.frame import PictureType

from mmps.errors import UserError
from mmps.files import PathLike
from mmps.limits import MAX_PIXELS
from mmps.search.times import clock

VIDEO_SUFFIXES = (
    ".264", ".3gp", ".asf", ".avi", ".dav", ".flv", ".h264", ".h265", ".hevc", ".m2ts", ".m4v",
    ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".webm", ".wmv",
)  # fmt: skip
# FFmpeg goes by content, and would otherwise follow a playlist to other files or the network.
_FORMATS = "asf,avi,dhav,flv,h264,hevc,m4v,matroska,mov,mpeg,mpegts,mpegvideo,mxf,ogg"
_UNTIMED = ("avi", "h264", "hevc")  # these say when a frame is decoded at most, not when shown
_RESTARTING = ("dhav", "flv", "mpeg", "mpegts")  # the clock may start again within a file
_LISTED = ("mov", "matroska")  # these list their key frames, so a seek finds the right one
_MOST_STRETCH = 4  # a pixel that is said to be wider or taller is taken for square
_SPARE_KEYS, _UNTIMED_KEYS = 2, 2
MAX_SECONDS = 1e9  # 31 years. A later timestamp is damage
_SAME_TIME = 1e-6
_SHORTFALL = 2  # seconds by which a whole video's sound may outlast its pictures

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Frame:
    """A decoded frame. It is converted only if ``pixels`` is called, so skipping one is cheap."""

    index: int
    time: float
    _decoded: av.VideoFrame
    _display: np.ndarray  # the matrix that turns and mirrors it
    _stretch: float  # a stored pixel's width, in heights
    _path: PathLike

    @property
    def stored_size(self) -> tuple[int, int]:
        """The upright (width, height) before any stretching, as annotation tools see it."""
        width, height = self._decoded.width, self._decoded.height
        return (height, width) if self._is_sideways else (width, height)

    @property
    def _is_sideways(self) -> bool:
        return abs(int(self._display[0, 1])) > abs(int(self._display[0, 0]))

    def pixels(self) -> np.ndarray:
        """Return the frame upright, as (H, W, 3) uint8 in BGR order."""
        width = max(round(self._decoded.width * self._stretch), 1)
        _check_size(self._path, width, self._decoded.height)
        try:
            pixels = self._decoded.to_ndarray(format="bgr24", width=width)
        except (av.FFmpegError, OSError) as error:
            raise UserError(
                f"Cannot read the video {self._path}: FFmpeg cannot convert its colours to RGB."
            ) from error
        (a, b), (c, d) = self._display
        if self._is_sideways:
            pixels, a, d = pixels.swapaxes(0, 1), c, b
        return np.ascontiguousarray(pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1])


def is_video(path: PathLike) -> bool:
    return Path(path).suffix.lower() in VIDEO_SUFFIXES


def duration(path: PathLike) -> float | None:
    """Return the seconds that a video says it lasts, if it says."""
    with _opened(path) as container:
        return _stated_duration(container)


def read_frames(path: PathLike, after: tuple[int, float] | None = None) -> Iterator[Frame]:
    """Yield a video's frames. A damaged part is named and skipped.

    Args:
        after: The index and time of a frame, to continue from the next without decoding all
            that came before.
    """
    index, reached = after or (-1, -np.inf)
    for frame in _frames(path, max(reached, 0)):
        if after is None or frame.time > reached + _SAME_TIME:
            index += 1
            yield replace(frame, index=index)


def frame_at(path: PathLike, time: float) -> np.ndarray:
    """Return the upright BGR frame that is on screen at ``time``."""
    if not 0 <= time <= MAX_SECONDS:
        raise UserError(f"The time is {time:g}. Give seconds from the start of {path}.")
    return _on_screen(_frames(path, time), time, path)


def frames_at(path: PathLike, times: Iterable[float]) -> Iterator[np.ndarray]:
    """Yield ``frame_at`` each of some rising times. A video that cannot seek is read only once."""
    with _opened(path) as container:
        if _can_seek(container):
            yield from (frame_at(path, time) for time in times)
            return
        packets, groups = _packets(container, container.streams.video[0]), _no_groups()
        for time in times:
            _skip(container, packets, time, groups)
            for spare_keys in (0, _SPARE_KEYS):
                packets, ahead = itertools.tee(packets)
                container.streams.video[0].codec_context.flush_buffers()
                if frames := _reaching(container, groups, ahead, spare_keys, time, path):
                    yield _on_screen(frames, time, path)
                    break
            else:
                yield frame_at(path, time)


def _on_screen(frames: Iterator[Frame], time: float, path: PathLike) -> np.ndarray:
    shown = None
    for frame in frames:
        if frame.time > time + 5e-4:  # times are shown, and typed, in whole milliseconds
            return (shown or frame).pixels()
        shown = frame
    assert shown is not None
    if time > max(shown.time + 0.5, duration(path) or 0):
        raise UserError(
            f"{path} ends at {clock(shown.time, 2)}, before {clock(time, 2)}. Give an earlier time."
        )
    return shown.pixels()


@contextmanager
def _opened(path: PathLike) -> Iterator[InputContainer]:
    options = {"format_whitelist": _FORMATS, "protocol_whitelist": "file"}
    limit = {"max_pixels": str(MAX_PIXELS)}  # opening decodes too, and the size may change later
    try:
        # An absolute path, so that a name with a colon in it is never taken for a protocol.
        container = av.open(
            str(Path(path).absolute()), container_options=options, options=dict(limit)
        )
    except av.FFmpegError as error:
        reason = error.strerror if isinstance(error, OSError) else "it is damaged, or is no video"
        raise UserError(f"Cannot read the video {path}: {reason}.") from error
    with container:
        streams = container.streams.video
        if not streams or streams[0].codec_context is None:
            raise UserError(
                f"Cannot read the video {path}: it holds no pictures that we can decode."
            )
        decoder = streams[0].codec_context
        _check_size(path, decoder.width, decoder.height)
        decoder.thread_type, decoder.options = "AUTO", dict(limit)
        yield container


def _check_size(path: PathLike, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UserError(f"Cannot read the video {path}: it has more than {MAX_PIXELS:,} pixels.")


def _can_seek(container: InputContainer) -> bool:
    return container.format.name.partition(",")[0] in _LISTED


def _stated_duration(container: InputContainer) -> float | None:
    # Matroska states when it ends, not how long it lasts.
    start = (container.start_time or 0) if container.format.name.startswith("matroska") else 0
    return (container.duration - start) / av.time_base if container.duration else None


def _frames(path: PathLike, start: float) -> Iterator[Frame]:
    """Decode from ``start`` or a little before it. Indices count from there."""
    for spare_keys in (0, _SPARE_KEYS, None) if start > 0 else (None,):
        with _opened(path) as container:
            packets, groups = _packets(container, container.streams.video[0]), _no_groups()
            if spare_keys == 0 and _can_seek(container):
                # A second early, because some files list key frames by when they are decoded.
                early = max(int((start - 1) * av.time_base), 0) + (container.start_time or 0)
                with suppress(av.FFmpegError, OverflowError):  # it is then read from the start
                    container.seek(early)
            if spare_keys is not None:
                _skip(container, packets, start, groups)
            if frames := _reaching(container, groups, packets, spare_keys, start, path):
                yield from frames
                return
    raise UserError(
        f"Cannot read the video {path}: no frame of it decodes. It is damaged, or has more than "
        f"{MAX_PIXELS:,} pixels."
    )


def _no_groups() -> deque[list[av.Packet]]:
    return deque([[]], maxlen=_SPARE_KEYS + _UNTIMED_KEYS + 1)


def _skip(
    container: InputContainer,
    packets: Iterator[av.Packet],
    start: float,
    groups: deque[list[av.Packet]],
) -> None:
    """Read up to ``start`` without decoding. Each key frame begins one of ``groups``."""
    for packet in packets:
        is_late = _seconds(container, packet.pts or 0) > start
        if packet.is_keyframe and packet.pts is not None and not is_late:
            groups.append([])
        groups[-1].append(packet)
        if is_late:
            break


def _reaching(
    container: InputContainer,
    groups: deque[list[av.Packet]],
    rest: Iterator[av.Packet],
    spare_keys: int | None,
    start: float,
    path: PathLike,
) -> Iterator[Frame] | None:
    """Decode from ``spare_keys`` before the last key frame, if a picture comes by ``start``."""
    # Untimed formats' times are right only from the second key frame, and B-frames lead it.
    count = 1 + (spare_keys or 0) + _UNTIMED_KEYS * (container.format.name in _UNTIMED)
    packets = itertools.chain(*list(groups)[-count:], rest)
    frames = _timed(container, _decoded(container, packets), path)
    first = next(frames, None)
    # With intra refresh, a key frame is no whole picture, and the first one comes well after it.
    if first is None or (spare_keys == 0 and first._decoded.pict_type != PictureType.I):
        return None
    return itertools.chain([first], frames) if spare_keys is None or first.time <= start else None


def _timed(
    container: InputContainer, decoded: Iterator[tuple[av.VideoFrame, int | None]], path: PathLike
) -> Iterator[Frame]:
    display, step, last = np.eye(2, dtype=np.int32), _step(container), None
    stretch = float(container.streams.video[0].sample_aspect_ratio or 1)
    if not 1 / _MOST_STRETCH <= stretch <= _MOST_STRETCH:
        stretch = 1
    for index, (frame, stamp) in enumerate(decoded):
        if index == 0 and (matrix := frame.side_data.get("DISPLAYMATRIX")):
            display = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2]
        if stamp is not None and _seconds(container, stamp) == MAX_SECONDS:
            stamp = None
        if stamp is None and last is not None:  # MPEG-PS stamps only some frames
            stamp = last + step
        yield Frame(index, _seconds(container, stamp or 0), frame, display, stretch, path)
        last = stamp


def _decoded(
    container: InputContainer, packets: Iterator[av.Packet]
) -> Iterator[tuple[av.VideoFrame, int | None]]:
    """Yield frames with their timestamps, and say at the end if some were lost."""
    decoder, name = container.streams.video[0].codec_context, container.format.name
    order, end, damage = _ShownOrder(), 0.0, None
    for packet in itertools.chain(packets, [None]):
        try:
            frames, whole = decoder.decode(packet), packet is None or not packet.is_corrupt
        except av.FFmpegError:
            frames, whole = [], False
        if not whole and damage is None:
            damage = end
        if packet is not None and packet.pts is not None:
            end = max(end, _seconds(container, packet.pts + (packet.duration or 0)))
            if name in _UNTIMED:
                order.expect(packet.pts)
        for frame in frames:
            yield frame, order.stamp(frame) if name in _UNTIMED else frame.pts
    stated = 0 if name in _RESTARTING else _stated_duration(container) or 0
    if end < stated - _SHORTFALL:
        logger.warning(
            f"{container.name} is cut short: it ends at {end:.1f} of its {stated:.1f} s."
        )
    elif damage is not None:
        logger.warning(f"{container.name} is damaged near {damage:.1f} s. That part is skipped.")


class _ShownOrder:
    """Deals the times at which packets are decoded out to frames, in the order they are shown."""

    def __init__(self) -> None:
        self._times: deque[int] = deque()
        self._waiting: list[int] = []
        self._started = False

    def expect(self, stamp: int) -> None:
        self._times.append(stamp)
        self._waiting.append(stamp)

    def stamp(self, frame: av.VideoFrame) -> int | None:
        if frame.pts not in self._waiting:
            return None
        position = self._waiting.index(frame.pts)
        # A packet from before a key frame that has given no frame by now never will.
        lost = position if frame.key_frame or not self._started else 0
        del self._waiting[position - lost : position + 1]
        self._started = True
        return [self._times.popleft() for _ in range(lost + 1)][-1]


def _step(container: InputContainer) -> int:
    """Return the usual ticks from one frame to the next."""
    stream = container.streams.video[0]
    return round(1 / ((stream.guessed_rate or 25) * (stream.time_base or 1)))


def _seconds(container: InputContainer, stamp: int) -> float:
    origin = 0 if container.format.name in _UNTIMED else (container.start_time or 0) / av.time_base
    seconds = round(float(stamp * (container.streams.video[0].time_base or 0)) - origin, 6)
    return min(max(seconds, 0.0), MAX_SECONDS)


def _packets(container: InputContainer, stream: av.VideoStream) -> Iterator[av.Packet]:
    """Yield packets up to the end or the first unreadable byte, on a clock that never restarts."""
    name, shift, ticks, last = container.format.name, 0, 0, None
    step = _step(container)
    try:
        for packet in container.demux(stream):
            if not packet.size:
                continue
            if name in _UNTIMED:
                packet.pts = ticks if packet.dts is None or name != "avi" else packet.dts
            elif name in _RESTARTING and packet.dts is not None and packet.pts is not None:
                if last is not None and packet.dts < last:
                    shift = ticks - packet.dts
                last = packet.dts
                ticks, packet.pts = packet.dts + shift, packet.pts + shift
            ticks += packet.duration or step
            yield packet
    except OSError as error:  # the disk's fault and not the file's, so another try may get further
        raise UserError(f"Cannot read all of {container.name}: {error.strerror}.") from error
    except av.FFmpegError:
        logger.warning(f"{container.name} has a damaged end, which is skipped.")
