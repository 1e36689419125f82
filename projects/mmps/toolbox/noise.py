"""What other packages say of their own code, which no user can act on. It is hidden only here."""

import logging
import re
import warnings

#: How each warning starts, and the module that it is charged to. From elsewhere it still shows.
_WARNINGS = (
    # mmengine always forks its workers, which is no longer Python's default.
    ("Multi-processing start method `fork`", "mmengine.utils.dl_utils.setup_env"),
    # mmengine finds `mmdet::` configs with it, so [toolbox] keeps a setuptools that has it.
    ("pkg_resources is deprecated", "mmengine.utils.package_utils|importlib"),
    # mmdet's grids of points rely on the default, "ij", which has not changed.
    ("torch.meshgrid: in an upcoming release", "torch.functional"),
    # YOLOX's and RTMDet's parts keep float32 under the older name, which still works.
    (r"`torch.cuda.amp.autocast\(args...\)` is deprecated", "mmdet"),
    # DETR hands its loss the classes' weights as a tensor, which the loss copies in the older way.
    ("To copy construct from a tensor", "mmdet.models.losses"),
    # A box that is clipped to the frame ends on its edge, which the visualizer takes for outside.
    ("Warning: The (bbox|polygon|text) is out of bounds", "mmengine.visualization"),
    # DDP says this of channels-last 1x1 kernels, whose memory is the same in both layouts.
    (r"(?s)Grad strides do not match.*\[\d+, \d+, 1, 1\]", ""),
)
_LOGGED = (
    # mmdet imports transformers, which beside too old a torch seems to say that we have none.
    "PyTorch was not found",
    "Disabling PyTorch",
    # mmengine, of its own workings.
    '"FileClient" will be deprecated',
    '"HardDiskBackend" is the alias',
    "Distributed training is not used",
    "Hooks will be executed",
    "Exp name:",
    # mmengine, of each weight: its settings, that it is frozen, or that RTMDet's head shares it.
    "paramwise_options",
    r"\S+ is skipped since its requires_grad=False",
    r"\S+ is duplicate\. It is skipped since",
)


def hide_noise() -> None:
    for message, module in _WARNINGS:
        warnings.filterwarnings("ignore", message, module=module)
    for name in ("transformers", "transformers.utils.import_utils"):
        logging.getLogger(name).addFilter(is_worth_logging)


def is_worth_logging(record: logging.LogRecord) -> bool:
    """Filter a logger. mmengine makes a new one for each run, so its runner adds this."""
    return not re.match("|".join(_LOGGED), str(record.msg))
