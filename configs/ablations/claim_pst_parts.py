# One warp for each quarter of the body.
_base_ = "claim_pst.py"

model = dict(reid_head=dict(roi_extractor=dict(type="PartPSTRoIExtractor", parts=4)))
optim_wrapper = dict(paramwise_cfg=dict(custom_keys={"roi_extractor.parts": dict(lr_mult=10)}))
