# Your own dataset, on a CPU. Up to 4,000 frames train in about half an hour on two cores.
_base_ = "sipn_prw_cpu.py"

# Wide frames keep their height: 1920x1080 becomes 640x360.
scale = (640, 384)
train_pipeline, test_pipeline = _base_.train_pipeline, _base_.test_pipeline
train_pipeline[2].scale = test_pipeline[1].scale = scale
train_pipeline[2].ratio_range = (0.7, 1.4)

data_root = "data/custom"
dataset = dict(type="CustomPersonDataset", data_root=data_root)
# Two frames, since a collage of four crowded ones would leave a small dataset few steps.
train_dataloader = dict(batch_size=2, dataset=dict(dataset, pipeline=train_pipeline))
test_dataloader = dict(dataset=dict(dataset, pipeline=test_pipeline))
val_dataloader = dict(
    _base_.test_dataloader,
    dataset=dict(test_dataloader["dataset"], split="holdout", test_mode=True),
)
val_evaluator = dict(type="PersonSearchMetric")
val_cfg = dict(type="ValLoop")

# People from 30 to 350 pixels tall.
model = dict(detector=dict(rpn_head=dict(anchor_generator=dict(scales=[2.7, 4.2, 6.5, 11]))))
train_cfg = dict(_delete_=True, type="SizedTrainLoop", frames=4000, epoch_range=(1, 12))
auto_scale_lr = dict(base_batch_size=2)
