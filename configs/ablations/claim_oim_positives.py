# Table 7: the original OIM, whose table also learns from inexact boxes.
_base_ = "claim_pst.py"

model = dict(reid_head=dict(oim_head=dict(update_from="positives")))
