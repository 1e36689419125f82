"""Time what the re-ID head adds to a frozen detector, at 20 people a frame.

Each pass is timed twice, around the detector and around the whole model, since the head's time is
less than the difference between two passes. The boxes are first compared with the detector's own.
The weights are random, so each detector is set to return exactly the wanted number of people.
"""

import argparse
import time

import numpy as np
import torch
from mmengine.dataset import Compose, pseudo_collate
from mmengine.logging import MMLogger
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, init_default_scope

from examples import CONFIGS, DETECTORS, ROOT, start_at_random
from mmps.toolbox.config import read_config, set_everywhere

MODELS_TIMED = {name: CONFIGS[name] for name in DETECTORS}
MODELS_TIMED |= {name: ROOT / f"configs/{name}.py" for name in ("sipn_prw_cpu", "sipn_prw")}


def build(path, people, device):
    cfg = read_config(path)
    init_default_scope("mmdet")
    start_at_random(cfg)
    set_everywhere(cfg, "num_classes", 1)
    last_stage = cfg.model.detector.test_cfg.get("rcnn", cfg.model.detector.test_cfg)
    last_stage.update(score_thr=0.0, max_per_img=people, min_bbox_size=-1, nms_pre=1000)
    model = revert_sync_batchnorm(MODELS.build(cfg.model))
    MMLogger.get_current_instance().setLevel("ERROR")  # or it lists every weight
    model.init_weights()
    frame = np.random.default_rng(0).integers(256, size=(1080, 1920, 3), dtype=np.uint8)
    packed = Compose(cfg.test_dataloader.dataset.pipeline)({"img": frame, "instances": []})
    return model.to(device).eval(), pseudo_collate([packed])


def time_predict(model, seconds):
    """Make each call of ``model.predict`` add its duration to ``seconds``."""
    predict = model.predict

    def timed(*args, **kwargs):
        start = time.perf_counter()
        samples = predict(*args, **kwargs)
        samples[0].pred_instances.scores.cpu()  # which waits for a GPU
        seconds.append(time.perf_counter() - start)
        return samples

    model.predict = timed


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=MODELS_TIMED, default=list(MODELS_TIMED))
    add("--people", type=int, default=20)
    add("--repeats", type=int, default=7)
    add("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args()

    rows = []
    for name in args.only:
        model, batch = build(MODELS_TIMED[name], args.people, args.device)
        stock, ours = (
            part.test_step(batch)[0].pred_instances.bboxes.cpu() for part in (model.detector, model)
        )
        assert len(ours) == args.people
        torch.testing.assert_close(ours, stock.clamp(min=0).minimum(torch.tensor([1920, 1080] * 2)))
        inner, whole = [], []
        time_predict(model.detector, inner)
        time_predict(model, whole)
        for _ in range(args.repeats):
            model.test_step(batch)
        alone, added = np.median(inner), np.median(np.subtract(whole, inner))
        rows.append(f"| {name} | {1e3 * alone:.1f} | {1e3 * added:.1f} | {added / alone:.1%} |")
    print("| Model | Detector, ms | The head adds, ms | Share |", "|---" * 4 + "|", *rows, sep="\n")


if __name__ == "__main__":
    main()
