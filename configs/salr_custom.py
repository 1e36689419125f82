# Your own crops, as CAMERA/PERSON/*.jpg or CAMERA/PERSON_*.jpg.
_base_ = "_base_/salr_runtime.py"

dataset = dict(type="CropFolders", data_root="data/crops")
test_evaluator = dict(protocol=dict(test_people=0.25, probe_camera=None))
export_everyone = True  # after the trials, the model file is fitted on all the people
