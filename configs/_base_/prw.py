# A config adds the two pipelines.
data_root = "data/PRW"

train_dataloader = dict(
    batch_size=1,
    num_workers=2,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(type="PRWDataset", data_root=data_root, split="train", holdout=0, holdout_seed=0),
)
test_dataloader = dict(
    batch_size=1,  # padding to a neighbour's size would change a frame's result
    num_workers=2,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(type="PRWDataset", data_root=data_root, split="test", test_mode=True),
)
