"""Other packages' warnings about their own code, which no user can act on."""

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


def hide_unactionable_warnings() -> None:
    for start, module in _UNACTIONABLE:
        warnings.filterwarnings("ignore", re.escape(start), module=re.escape(module))
