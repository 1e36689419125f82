# Your own dataset, from `mmps convert` or `mmps label`, on one GPU.
_base_ = "sipn_prw.py"

data_root = "data/custom"
dataset = dict(type="CustomPersonDataset", data_root=data_root)
train_dataloader = dict(dataset=dataset)
test_dataloader = dict(dataset=dataset)
val_dataloader = dict(
    _base_.test_dataloader, dataset=dict(_base_.test_dataloader.dataset, **dataset, split="holdout")
)
val_evaluator = dict(type="PersonSearchMetric")
val_cfg = dict(type="ValLoop")

model = dict(detector=dict(rpn_head=dict(anchor_generator=dict(scales=[4, 6.5, 10, 17, 28]))))
train_cfg = dict(_delete_=True, type="SizedTrainLoop", frames=12_000, epoch_range=(12, 40))
