custom_imports = dict(imports=["sipn.register"])
default_scope = "mmdet"
runner_type = "mmdet.PersonSearchRunner"

default_hooks = dict(
    person_table=dict(type="PersonTableHook"),
    stock_weights=dict(type="StockWeightsHook"),
    whitening=dict(type="WhiteningHook"),
    logger=dict(type="LoggerHook", interval=50),
    checkpoint=dict(type="CheckpointHook", interval=1, max_keep_ckpts=2),
    visualization=dict(type="DetVisualizationHook", score_thr=0.5),
)
visualizer = dict(
    type="DetLocalVisualizer", vis_backends=[dict(type="LocalVisBackend")], name="visualizer"
)
log_processor = dict(window_size=50)
randomness = dict(seed=0)

test_cfg = dict(type="TestLoop")
test_evaluator = dict(type="PersonSearchMetric", protocol=dict())
