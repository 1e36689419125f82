# The SALR paper's figure 5: L2 and KISSME against a sharp gallery, and one at a single small
# scale. The plain `l2` and `kissme` are its third case, a gallery of mixed scales.
_base_ = "../salr_viper_paper.py"

_mixed = _base_.test_evaluator.baselines
test_evaluator = dict(
    baselines=dict(
        l2_sharp=dict(_mixed.l2, gallery_range=None),
        kissme_sharp=dict(_mixed.kissme, gallery_range=None),
        l2_fixed=dict(_mixed.l2, gallery_range=(0.15, 0.15)),
        kissme_fixed=dict(_mixed.kissme, gallery_range=(0.15, 0.15)),
    )
)
del _mixed
