# SALR as its paper describes it, on VIPeR. "Open" marks what the paper does not say.
_base_ = "salr_viper.py"

model = dict(
    _delete_=True,
    type="SALR",
    # Open: the 64 bins' shape, and the normalisation. Ours gives each patch unit length.
    features=[dict(type="PatchHistograms", grid=(8, 3), bins=(8, 4, 2), root=True)],
    distance=dict(type="Euclidean", components=300),
    size=None,  # the probes' own
    scales=[step / 100 for step in range(5, 101)],
    shrink_probe=False,
    mirror=False,
    degree=3,  # open
    penalty=1e-3,  # open
    forest=dict(type="Forest", trees=200, min_leaf=50),  # open: its size and depth
    forest_weight=1,
    negatives=10,  # open
    folds=1,
    hub_power=0,
)
