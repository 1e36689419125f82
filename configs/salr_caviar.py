# SALR on CAVIAR4REID, whose far camera is already small, so nothing is shrunk.
_base_ = "_base_/salr_runtime.py"

dataset = dict(type="CAVIAR4REID", data_root="data/CAVIAR4REID")
test_evaluator = dict(protocol=dict(test_people=10))
