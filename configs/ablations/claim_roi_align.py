# Table 5: RoIAlign. With no warp, the sampler is aligned RoIAlign.
_base_ = "claim_pst.py"

model = dict(reid_head=dict(roi_extractor=dict(predict_theta=False)))
