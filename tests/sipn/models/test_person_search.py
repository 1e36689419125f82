"""What both models, detect-then-embed and the paper's single pass, must do."""

import copy

import pytest
import torch
from mmdet.models import RPNHead
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.structures import InstanceData
from torchvision.ops import box_iou

from sipn.engine.person_table import memories
from sipn.ops.stripes import colour_stripes
from tests.conftest import CONFIGS, DEMO

BOXES = torch.tensor([[8.0, 10, 40, 90], [60, 20, 90, 100], [100, 5, 124, 70]])
SMALL = {"block_layers": (2, 2, 2, 2), "growth_rate": 8, "pretrained": None, "frozen_norm": False}


def build(kind, **options):
    cfg = Config.fromfile(DEMO if kind == "wrapped" else CONFIGS / "sipn_prw_paper.py").model
    if kind == "single pass":
        cfg.backbone.update(SMALL)
        cfg.roi_head.shared_head.update(SMALL)
        cfg.rpn_head.update(in_channels=16, feat_channels=16)
        cfg.roi_head.bbox_head.in_channels = cfg.roi_head.oim_head.in_channels = 32
    cfg = Config({"model": cfg})
    cfg.merge_from_dict({f"model.{key}": value for key, value in options.items()})
    model = MODELS.build(cfg.model)
    model.init_weights()
    memory_of(model).reset(torch.tensor([10, 20, 30]))
    return model


def memory_of(model):
    (memory,) = memories(model).values()
    return memory


def sample(keys=(), ignored=None):
    shape = (112, 128)
    meta = {name: shape for name in ("img_shape", "pad_shape", "batch_input_shape")}
    result = DetDataSample(metainfo=meta | {"scale_factor": (0.5, 0.5), "ori_shape": (224, 256)})
    keys = torch.tensor(keys, dtype=torch.long)
    result.gt_instances = InstanceData(bboxes=BOXES[: len(keys)], labels=keys * 0, person_keys=keys)
    if ignored is not None:
        result.ignored_instances = InstanceData(bboxes=ignored)
    return result


def images(count=1):
    return torch.randn(count, 3, 112, 128)


@pytest.fixture(params=["wrapped", "single pass"])
def kind(request):
    return request.param


@pytest.mark.parametrize("keys", [[], [-1, -1], [10], [10, 10, -1]], ids=str)
def test_a_sparse_batch_gives_finite_losses_and_uses_every_parameter(kind, keys):
    model = build(kind)
    usual = model.loss(images(), [sample([10, 20, -1])]).keys()
    losses = model.loss(images(), [sample(keys)])
    total, _ = model.parse_losses(losses)
    total.backward()
    assert losses.keys() == usual
    assert total.isfinite()
    unused = [
        n for n, p in model.named_parameters() if p.grad is None or not p.grad.isfinite().all()
    ]
    assert unused == []


def test_the_reid_loss_reaches_theta(kind):
    model = build(kind)
    memory_of(model).lookup_table.normal_()
    model.loss(images(2), [sample([10, 20]), sample([30])])["loss_oim"].backward()
    if kind == "wrapped":
        source = model.reid_head.roi_extractor.theta_layer
    else:
        source = model.rpn_head.rpn_theta
    assert source.weight.grad.abs().sum() > 0


def test_the_memory_takes_each_true_box_once_and_only_in_training(kind):
    model = build(kind)
    memory = memory_of(model)
    model.eval().loss(images(), [sample([10, -1])])
    assert not memory.lookup_table.any()
    model.train().loss(images(2), [sample([30, -1]), sample([-1])])["loss_oim"].backward()
    assert memory.lookup_table.any(dim=1).tolist() == [False, False, True]
    assert memory.queue_pointer == 2


def test_updating_from_all_positives_takes_the_copies_too():
    model = build("wrapped", **{"reid_head.oim_head.update_from": "positives"})
    model.loss(images(), [sample([-1])])
    assert memory_of(model).queue_pointer == 1 + model.reid_head.jittered_copies


def test_the_single_pass_gives_each_positive_the_key_of_the_person_it_covers():
    model, seen = build("single pass", **{"roi_head.oim_head.update_from": "positives"}), {}
    head = model.roi_head
    # Each RoI's features are its own corners, so the OIM head's rows can be traced.
    head._shared = lambda feats, rois, theta: (
        rois[:, 1:].repeat(1, 8)[..., None, None].expand(-1, -1, 7, 7)
    )
    head.oim_head.register_forward_hook(lambda _, rows, __: seen.update(boxes=rows[0][:, :4]))
    head.oim_head.memory.update = lambda _, keys: seen.update(keys=keys)
    model.loss(images(2), [sample([10, 20, 30]), sample([10, 20])])
    covered = box_iou(seen["boxes"], BOXES).argmax(dim=1)
    assert len(covered) > 5
    assert torch.equal(seen["keys"], torch.tensor([10, 20, 30])[covered])


def test_a_true_box_that_the_sampler_drops_still_updates_the_table():
    model = build("single pass", **{"train_cfg.rcnn.sampler.num": 4})  # room for one positive
    model.loss(images(), [sample([10, 20, 30])])
    assert memory_of(model).lookup_table.any(dim=1).all()


def test_an_ignored_region_is_never_a_negative(kind):
    model, everywhere = build(kind), torch.tensor([[-999.0, -999, 999, 999]])
    losses = model.loss(images(), [sample(ignored=everywhere)])
    assert sum(losses["loss_rpn_cls"]) == 0
    assert losses.get("loss_cls", 0) == 0


def test_wrapping_changes_none_of_the_detectors_boxes_and_runs_the_backbone_once():
    model, batch, passes = build("wrapped").eval(), images(2), []
    stock = model.detector.predict(batch, [sample(), sample()])
    model.detector.backbone.register_forward_hook(lambda *_: passes.append(1))
    for ours, theirs in zip(model.predict(batch, [sample(), sample()]), stock, strict=True):
        assert len(ours.pred_instances) > 0
        assert torch.equal(ours.pred_instances.bboxes, theirs.pred_instances.bboxes)
    assert len(passes) == 1


def test_a_query_on_a_detected_box_gets_that_detections_embedding():
    model, batch, asked = build("wrapped").eval(), images(), sample()
    model.reid_head.roi_extractor.theta_layer.weight.data.normal_()
    found = model.predict(batch, [sample()], rescale=False)[0].pred_instances
    asked.query_boxes = found.bboxes[:2]
    torch.testing.assert_close(
        model.predict(batch, [asked])[0].query_embeddings, found.embeddings[:2]
    )


def test_the_single_pass_warps_a_query_as_it_warps_that_proposal():
    model, batch, asked = build("single pass").eval(), images(), sample()
    model.rpn_head.rpn_theta.weight.data.normal_(std=0.2)
    for layer in (model.rpn_head.rpn_reg, model.roi_head.bbox_head.fc_reg):
        layer.weight.data.zero_()  # so that every detection is its anchor
    found = model.predict(batch, [sample()], rescale=False)[0].pred_instances
    whole = (found.bboxes[:, :2] > 0).all(1) & (found.bboxes[:, 2:] < torch.tensor([128, 112])).all(
        1
    )
    assert whole.any()
    asked.query_boxes = found.bboxes[whole]
    queries = model.predict(batch, [asked])[0].query_embeddings
    torch.testing.assert_close(queries, found.embeddings[whole])


def test_a_frame_with_no_detection_still_embeds_its_queries(kind):
    prefix = "detector." if kind == "wrapped" else ""
    model, asked = build(kind, **{f"{prefix}test_cfg.rpn.min_bbox_size": 9999}).eval(), sample()
    asked.query_boxes = BOXES
    (result,) = model.predict(images(), [asked])
    assert len(result.pred_instances.embeddings) == 0
    torch.testing.assert_close(result.query_embeddings.norm(dim=1), torch.ones(3))


def test_proposals_are_the_stock_heads_and_name_their_own_anchors():
    head = build("single pass").rpn_head
    feats, metas = [torch.randn(1, 16, 7, 8)], [sample().metainfo]
    stock = copy.deepcopy(head)
    stock.__class__ = RPNHead
    (expected,) = stock.predict_by_feat(*stock(feats), batch_img_metas=metas)

    scores, deltas, (warps,) = head.forward_with_warps(feats)
    (found,) = head.predict_by_feat(scores, deltas, batch_img_metas=metas)

    torch.testing.assert_close(found.bboxes, expected.bboxes)
    own_deltas = deltas[0][0].permute(1, 2, 0).reshape(-1, 4)[found.anchor_index]
    decoded = head.bbox_coder.decode(warps.anchors[found.anchor_index], own_deltas, (112, 128))
    torch.testing.assert_close(decoded, found.bboxes)
    assert torch.equal(warps.theta, torch.eye(2, 3).expand(7 * 8 * 9, 2, 3))


def test_the_head_reads_colour_from_the_frames_own_levels():
    model, frame = build("wrapped").eval(), torch.randint(256, (3, 112, 128), dtype=torch.uint8)
    seen = []
    model.reid_head.whitening.register_forward_hook(lambda _, given, __: seen.append(given[0]))
    inputs = model.data_preprocessor({"inputs": [frame]})["inputs"]
    model.embed(inputs, [torch.tensor([[20.0, 30, 36, 78]])])  # a sample on every pixel
    expected = colour_stripes(frame.flip(0)[None, :, 30:78, 20:36], 8)
    torch.testing.assert_close(seen[0][:, -512:], expected, atol=1e-4, rtol=0)
