"""Training on crops, with the checkpoints, processes and model file of person search."""

from typing import Any

import numpy as np
from mmpretrain.registry import RUNNERS
from torch.utils.data import DataLoader

from mmps.errors import UserError
from mmps.images import checked_size
from sipn.crops.metric import queries_among
from sipn.engine.exporting import ExportingRunner


@RUNNERS.register_module()
class CropRunner(ExportingRunner):
    method = "sipn_crops"

    @staticmethod
    def build_dataloader(*args: Any, **kwargs: Any) -> DataLoader:
        try:
            loader = ExportingRunner.build_dataloader(*args, **kwargs)
        except (FileNotFoundError, RuntimeError) as error:  # CustomDataset's, for an empty folder
            raise UserError(
                "Crops are expected in train/PERSON/ and test/PERSON/. "
                f"Pass the folder that holds those as --data-root. ({error})"
            ) from error
        for record in _records(loader):
            checked_size(record["img_path"])
        return loader

    def check_data(self) -> None:
        queries_among(np.array([record["gt_label"] for record in _records(self.test_dataloader)]))


def _records(loader: Any) -> list[dict[str, Any]]:
    return [loader.dataset.get_data_info(index) for index in range(len(loader.dataset))]
