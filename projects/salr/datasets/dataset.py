"""The readers as mmpretrain datasets."""

from collections.abc import Callable
from typing import Any

from mmpretrain.datasets import BaseDataset
from mmpretrain.registry import DATASETS

from salr.datasets.readers import (
    CropFile,
    read_caviar,
    read_crop_folders,
    read_prid450s,
    read_viper,
)


class CropDataset(BaseDataset):
    """Crops with a ``person`` and a ``camera``. ``gt_label`` numbers the people."""

    read: Callable[[str], list[CropFile]]

    def __init__(self, data_root: str, **kwargs: Any) -> None:
        super().__init__(ann_file="", data_root=data_root, **kwargs)

    def load_data_list(self) -> list[dict[str, Any]]:
        crops = self.read(self.data_root)
        labels = {name: n for n, name in enumerate(sorted({crop.person for crop in crops}))}
        return [
            {
                "img_path": str(c.path),
                "gt_label": labels[c.person],
                "person": c.person,
                "camera": c.camera,
            }
            for c in crops
        ]


@DATASETS.register_module()
class VIPeR(CropDataset):
    read = staticmethod(read_viper)


@DATASETS.register_module()
class PRID450S(CropDataset):
    read = staticmethod(read_prid450s)


@DATASETS.register_module()
class CAVIAR4REID(CropDataset):
    read = staticmethod(read_caviar)


@DATASETS.register_module()
class CropFolders(CropDataset):
    read = staticmethod(read_crop_folders)
