# CUHK-SYSU on a CPU. Its 11,206 images take hours on two cores.
_base_ = "sipn_prw_cpu.py"

data_root = "data/CUHK-SYSU"
dataset = dict(type="CUHKSYSUDataset", data_root=data_root)
train_dataloader = dict(dataset=dataset)
test_dataloader = dict(dataset=dataset)

model = dict(
    detector=dict(rpn_head=dict(anchor_generator=dict(scales=[2.5, 4, 6.5, 11]))),
    reid_head=dict(oim_head=dict(queue_size=5000, scale=30)),
)
train_cfg = dict(max_epochs=4)
