# SALR as its paper describes it, on CAVIAR4REID.
_base_ = "salr_viper_paper.py"

dataset = dict(type="CAVIAR4REID", data_root="data/CAVIAR4REID")
model = dict(distance=dict(components=100))
test_evaluator = dict(
    protocol=dict(
        test_people=10, size=None, probe_camera=None, gallery_range=None, one_crop_each=True
    ),
    baselines=dict(
        l2=dict(estimator=dict(distance=dict(components=100))),
        kissme=dict(estimator=dict(distance=dict(components=100))),
    ),
)
