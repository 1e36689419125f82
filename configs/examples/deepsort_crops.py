# The stock tracker, which cuts out each person for the model that reid_crops.py trains.
_base_ = "deepsort.py"

_base_.model.tracker.pop("false_match_rate")
model = dict(
    reid=dict(type="TrainedReID", model="work_dirs/reid_crops/model.safetensors"),
    # On MOT16-05, 1% of strangers are closer than this.
    tracker=dict(type="SORTTracker", reid=dict(img_scale=(128, 64), match_score_thr=0.75)),
)
