# The paper puts no bound on theta.
_base_ = "claim_pst.py"

model = dict(reid_head=dict(roi_extractor=dict(max_warp=None)))
