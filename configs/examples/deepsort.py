# mmdet's DeepSORT on a person-search model, whose one pass gives the boxes and their appearance.
custom_imports = dict(imports=["sipn.tracking"])
default_scope = "mmdet"

model = dict(
    type="DeepSORT",
    # Frames pass as they are, since each model file says how to resize and normalise for it.
    data_preprocessor=dict(type="TrackDataPreprocessor"),
    detector=dict(type="TrainedDetector", model="work_dirs/sipn_prw_cpu/model.safetensors"),
    tracker=dict(
        type="EmbeddedSORTTracker",
        false_match_rate=0.01,
        # Until the video has shown 100 pairs of strangers. This rate's distance on MOT16-05.
        reid=dict(match_score_thr=0.66, num_samples=10),
        # The rest is as in mmdet's own config.
        motion=dict(type="KalmanFilter", center_only=False),
        obj_score_thr=0.5,
        match_iou_thr=0.5,
        num_tentatives=2,
        num_frames_retain=100,
    ),
)

# mmdet.apis.inference_mot reads its pipeline from here.
test_dataloader = dict(
    dataset=dict(
        pipeline=[dict(type="TransformBroadcaster", transforms=[]), dict(type="PackTrackInputs")]
    )
)
