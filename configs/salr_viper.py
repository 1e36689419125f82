# SALR-VIPeR: sharp probes from camera A, against 100 people from camera B at a tenth to a quarter.
_base_ = "_base_/salr_runtime.py"

dataset = dict(type="VIPeR", data_root="data/VIPeR")
test_evaluator = dict(
    protocol=dict(test_people=100, size=(128, 48), probe_camera="cam_a", gallery_range=(0.1, 0.25))
)
