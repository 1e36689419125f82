# The PST in place of RoIAlign, in mmdet's Faster R-CNN with FPN.
_base_ = "faster_rcnn.py"

model = dict(
    detector=dict(
        roi_head=dict(
            bbox_roi_extractor=dict(
                _delete_=True,
                type="PSTRoIExtractor",
                output_size=7,
                out_channels=256,
                featmap_strides=[4, 8, 16, 32],
            )
        )
    )
)
