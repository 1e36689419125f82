# SALR as its paper describes it, on PRID450S.
_base_ = "salr_viper_paper.py"

dataset = dict(type="PRID450S", data_root="data/prid_450s")
test_evaluator = dict(protocol=dict(test_people=50, size=(168, 80)))
