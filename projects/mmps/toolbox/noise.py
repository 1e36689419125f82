"""Other packages' warnings about their own code, which no user can act on."""

import logging
import re
import warnings

#: How each starts, and the module that it is charged to. The same words from elsewhere still show.
_UNACTIONABLE = (
    # mmengine finds `mmdet::` configs with it, so [toolbox] keeps a setuptools that has it.
    ("pkg_resources is deprecated", "mmengine.utils.package_utils"),
    # mmdet's grids of points rely on the default, "ij", which has not changed.
    ("torch.meshgrid: in an upcoming release", "torch.functional"),
    # YOLOX's and RTMDet's parts keep float32 under the older name, which still works.
    ("`torch.cuda.amp.autocast(args...)` is deprecated", "mmdet."),
    # A box that is clipped to the frame ends on its edge, which the visualizer takes for outside.
    *(
        (f"Warning: The {shape} is out of bounds", "mmengine.visualization")
        for shape in ("bbox", "polygon", "text")
    ),
)
#: Of each logger. mmdet imports transformers, which says this beside a torch too old for it.
#: It reads as if our run had no torch.
_LOGGED = {
    "transformers": "PyTorch was not found",
    "transformers.utils.import_utils": "Disabling PyTorch",
}


def hide_unactionable_warnings() -> None:
    for start, module in _UNACTIONABLE:
        warnings.filterwarnings("ignore", re.escape(start), module=re.escape(module))
    for name in _LOGGED:
        logging.getLogger(name).addFilter(_is_worth_showing)


def _is_worth_showing(record: logging.LogRecord) -> bool:
    return not str(record.msg).startswith(_LOGGED[record.name])
