# All of CUHK-SYSU on one GPU: PRW's recipe, with room for eleven times the people.
_base_ = "sipn_prw.py"

data_root = "data/CUHK-SYSU"
dataset = dict(type="CUHKSYSUDataset", data_root=data_root)
train_dataloader = dict(dataset=dataset)
test_dataloader = dict(dataset=dataset)

model = dict(
    # Its people are 50 to 1,000 pixels tall, in pictures that are mostly enlarged.
    detector=dict(rpn_head=dict(anchor_generator=dict(scales=[4, 6.5, 10, 17, 28]))),
    reid_head=dict(oim_head=dict(queue_size=5000, scale=30)),
)
