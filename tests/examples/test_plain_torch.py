import re
import sys

from torchvision import datasets, transforms

from examples import cut_crops, plain_torch
from sipn.datasets.prw import read_prw
from tests.crop_folders import write_crops
from tests.processes import ROOT, run_together

WITH_NO_TOOLBOX = """
import runpy, sys
sys.modules.update(dict.fromkeys(["mmengine", "mmcv", "mmdet", "mmpretrain"]))
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


def test_the_plain_loop_learns_in_two_processes_that_cannot_import_the_toolbox(tmp_path):
    script, crops = ROOT / "examples/plain_torch.py", write_crops(tmp_path)
    command = [sys.executable, "-c", WITH_NO_TOOLBOX, script, crops, "--epochs", 10]
    codes, output = run_together(*((command, {"RANK": rank, "WORLD_SIZE": 2}) for rank in (0, 1)))
    assert codes == [0, 0], output
    first, second = map(float, re.findall(r"top-1: (\S+)", output))
    assert first == second > 90


def test_the_plain_loop_learns_in_one_process(tmp_path):
    folders = [write_crops(tmp_path) / "train", tmp_path / "test"]
    training, test = (datasets.ImageFolder(folder, transforms.ToTensor()) for folder in folders)
    assert plain_torch.top1(plain_torch.train(training, 0, "cpu"), test, "cpu") < 50
    assert plain_torch.top1(plain_torch.train(training, 5, "cpu"), test, "cpu") > 90


def test_every_labelled_person_is_cut_into_a_folder_of_their_own(tiny, tmp_path):
    cut_crops.main([str(tiny), str(tmp_path)])
    for split in ("train", "test"):
        keys = [key for scene in read_prw(tiny, split) for key in scene.people.keys if key >= 0]
        assert sorted(int(p.parent.name) for p in tmp_path.glob(f"{split}/*/*")) == sorted(keys)
