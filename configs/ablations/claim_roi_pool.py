# Table 5: what OIM and Faster R-CNN use.
_base_ = "claim_pst.py"

extractor = dict(
    _delete_=True,
    type="StackedRoIExtractor",
    roi_layer=dict(type="RoIPool", output_size=(16, 8)),
    featmap_strides=[4, 8, 16],
)
model = dict(reid_head=dict(roi_extractor=extractor))
del extractor
