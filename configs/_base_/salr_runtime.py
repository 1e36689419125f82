# A config adds its dataset, and the evaluator's protocol.
custom_imports = dict(imports=["salr.register"])
runner_type = "mmpretrain.SALRRunner"

# The defaults of salr.estimator.SALR, spelt out where a config may want to change them.
model = dict(
    type="SALR",
    features=[
        dict(type="ResNetStripes", pretrained="timm/resnet50.tv_in1k"),
        dict(type="ColourStripes"),
        dict(type="GaussianStripes"),
    ],
    weights=(5, 2, 2, 2),
    distance=dict(type="CosineKISSME"),
    forest=dict(type="Forest", extra=True, min_leaf=60),
)


def _baseline(distance):
    # The paper's: its histograms of each crop as it is, learned from pairs like the test's.
    estimator = dict(
        type="SALR",
        features=[dict(type="PatchHistograms", bins=(8, 4, 2), root=True)],
        distance=dict(type=distance, components=300),
        size=None,
        scales=[1],
        mirror=False,
        forest_weight=0,
        hub_power=0,
    )
    return dict(estimator=estimator, shrink_training=True)


test_evaluator = dict(
    type="SALREvaluator",
    protocol=dict(trials=5, holdout=0, seed=0),
    baselines=dict(l2=_baseline("Euclidean"), kissme=_baseline("KISSME")),
)
del _baseline
