# SALR-PRID: sharp probes from camera A, against 50 people from camera B at a tenth to a quarter.
_base_ = "_base_/salr_runtime.py"

dataset = dict(type="PRID450S", data_root="data/prid_450s")
test_evaluator = dict(
    protocol=dict(test_people=50, size=(168, 80), probe_camera="cam_a", gallery_range=(0.1, 0.25))
)
