# Theta is also taught to undo known random warps.
_base_ = "claim_pst_fast.py"

model = dict(reid_head=dict(type="TaughtPSTHead", roi_extractor=dict(max_warp=None)))
