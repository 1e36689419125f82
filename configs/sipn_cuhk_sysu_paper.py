# SIPN as its paper describes it, on CUHK-SYSU. sipn_prw_paper.py marks what the paper leaves open.
_base_ = "sipn_prw_paper.py"

data_root = "data/CUHK-SYSU"
dataset = dict(type="CUHKSYSUDataset", data_root=data_root)
train_dataloader = dict(dataset=dataset)
test_dataloader = dict(dataset=dataset)

model = dict(roi_head=dict(oim_head=dict(queue_size=5000)))
test_evaluator = dict(protocol=dict(gallery=100))
