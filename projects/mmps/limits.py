"""The most that mmps reads. Each is well above real use, and docs/formats.md lists them."""

from pathlib import Path

from mmps.errors import UserError

MAX_PIXELS = 80_000_000  # an 8K frame has 33 million
MAX_BOXES_IN_A_FRAME = 5000
MAX_COORDINATE = 1e6  # where a box is clipped while its image's size is unknown
MAX_FRAME = 10**15  # and the most seconds. A file's name may number it by the millisecond

MAX_TEXT_BYTES = 256 * 2**20  # a table takes 35 times its size in memory
MAX_ARRAY_BYTES = 16 * 2**30  # of predictions, weights or a MAT file. PRW's predictions take 35 MB
MAX_ONNX_BYTES = 2**31  # as protobuf has it
#: A compressed file may unpack to this, or to so many times its size. CUHK-SYSU's take 26 times.
ALWAYS_UNPACKED, MAX_UNPACKING = 256 * 2**20, 200

MAX_DESCRIPTION_BYTES = 2**20
MAX_NESTING = 32
MAX_LAYER_TENSORS = 20_000  # made while a stored network is built. DenseNet-121 takes 1,200
#: Building may allocate this, and so many times the file's weights. timm builds and discards.
ALWAYS_BUILT, MAX_BUILDING = 2**31, 4
MAX_SETTING = 100_000  # of any whole number in a stored config. RTMDet's nms_pre is 30,000
MAX_SIDE = 8192  # of a network's input
MAX_CROP_SIDE = 1024  # to which SALR resizes
MAX_CELLS = 64**2  # in a grid of samples, or in a histogram
MAX_SCALES = 1000  # SALR's paper has 96
MAX_STEPS = 64  # of a pipeline, and the most features, or stripes down a crop
MAX_TRAINING_STEPS = 10**8
MAX_FACTOR = 16  # by which anything is enlarged


def check_file(path: Path, limit: int, fix: str) -> None:
    """Refuse what is missing, larger than ``limit``, or a pipe or device, which may never end."""
    if not path.is_file():
        raise UserError(f"There is no file {path}. {fix}")
    if path.stat().st_size > limit:
        raise UserError(f"{path} is over {limit >> 20:,} MB, which is the limit. {fix}")


def check_unpacked(path: Path, size: int) -> None:
    """Refuse a compressed file by the size that it declares, before any of it is unpacked."""
    limit = min(max(ALWAYS_UNPACKED, MAX_UNPACKING * path.stat().st_size), MAX_ARRAY_BYTES)
    if size > limit:
        raise UserError(
            f"{path} unpacks to more than {limit >> 20:,} MB, the limit for a file of its size. "
            "If it is sound, save it in parts or without compression."
        )
