# Theta's layer learns 25 times as fast as the rest of the head.
_base_ = "claim_pst.py"

optim_wrapper = dict(
    paramwise_cfg=dict(custom_keys={"roi_extractor.theta_layer": dict(lr_mult=10)})
)
