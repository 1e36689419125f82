# MLR-VIPeR: half the people test. The queries are shrunk, and the gallery is sharp.
_base_ = "salr_viper.py"

test_evaluator = dict(
    protocol=dict(
        test_people=0.5,
        trials=10,
        gallery_range=None,
        probe_choices=(1 / 2, 1 / 3, 1 / 4),
        reserved=(100, 5),  # its own trials test nearly everyone, so a holdout is SALR-VIPeR's
    )
)
