"""Times in a video, as people type and read them."""

import re

from mmps.errors import UserError


def parse_time(time: str | float) -> float:
    """Return the seconds in ``90``, ``1:30`` or ``0:01:30.0``."""
    if not isinstance(time, str):
        time = f"{time:f}"
    if not re.fullmatch(r"(\d+:){0,2}(\d+\.?\d*|\.\d+)", time):
        raise UserError(f"{time} is no time in a video. Give seconds, M:SS or H:MM:SS.")
    return sum(float(part) * 60**place for place, part in enumerate(reversed(time.split(":"))))


def clock(seconds: float, digits: int = 3) -> str:
    """Write a time as ``parse_time`` reads it."""
    minutes, rest = divmod(round(seconds, digits), 60)
    hours, minutes = divmod(int(minutes), 60)
    start = f"{hours}:{minutes:02d}" if hours else f"{minutes}"
    return f"{start}:{rest:0{2 + bool(digits) + digits}.{digits}f}"
