# Table 4, and the detector of tables 1 to 3: no gradient comes from the re-ID head.
_base_ = "claim_pst.py"

model = dict(reid_head=dict(oim_head=dict(loss_weight=0)))
