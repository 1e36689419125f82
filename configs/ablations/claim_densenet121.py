# Table 6: DenseNet-121. Its maps have the channels of ResNet-50's.
_base_ = "claim_pst.py"

model = dict(detector=dict(backbone=dict(name="densenet121.tv_in1k")))
