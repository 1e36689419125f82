import inspect
import re
from pathlib import Path

import pytest
from mmengine.config import Config, DictAction
from mmengine.runner import Runner

import mmps_tools.train
from mmps.errors import UserError
from mmps.shipped_configs import shipped_configs
from mmps.toolbox.config import apply_options, read_any_config, read_config
from mmps.toolbox.kept_config import dump_config
from tests.conftest import DEMO


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def demo():
    return read_config(DEMO)


def own_config(text):
    Path("own.py").write_text(text, encoding="utf-8")
    return "own.py"


def test_options_mean_what_they_do_to_mmengine(demo):
    options = [
        "optim_wrapper.optimizer.type=SGD",
        "optim_wrapper.optimizer._delete_=True",
        "optim_wrapper.optimizer.lr=1e-3",
        "param_scheduler.0.end=5",
        "model.reid_head.stripes=[(8, 1), (4,2)]",
        "model.reid_features=a,b",
        "model.detector.test_cfg.rcnn.min_bbox_size=2",
        "env_cfg.cudnn_benchmark=true",
        "load_from=None",
        "experiment_name='first'",
    ]
    theirs, pairs = read_config(DEMO), (option.split("=") for option in options)
    theirs.merge_from_dict({key: DictAction._parse_iterable(text) for key, text in pairs})
    assert apply_options(demo, options).to_dict() == theirs.to_dict()


@pytest.mark.parametrize("path", ["my runs/a, b (1).pth", "2024", "[old]", "true"])
def test_a_path_stays_as_it_was_typed(demo, path):
    apply_options(demo, [f"{key}={path}" for key in ("load_from", "pretrained", "data_root")])
    assert demo.load_from == demo.model.detector.backbone.pretrained == path
    assert demo.test_dataloader.dataset.data_root == path


@pytest.mark.parametrize("key", ["pretrained", "model.detector.backbone.pretrained"])
@pytest.mark.parametrize("value", ["my weights.safetensors", True, False, None])
def test_timms_weights_are_a_file_or_a_flag(key, value):
    cfg = apply_options(read_config("ablations/sipn_resnet50"), [f"{key}={value}"])
    assert cfg.model.detector.backbone.pretrained == value


def test_a_shared_key_that_no_part_has_may_only_be_turned_off():
    cfg = read_config("ablations/sipn_resnet50")
    apply_options(cfg, ["frozen_stages=-1", "norm_eval=False"])
    for stages in (0, 2):
        with pytest.raises(UserError, match="frozen_stages would change nothing"):
            apply_options(cfg, [f"frozen_stages={stages}"])


@pytest.mark.parametrize("weights", ["None", "mine.safetensors"])
def test_weights_that_would_reach_only_a_configs_variable_are_refused(weights):
    cfg = read_config("ablations/sipn_resnet50")
    del cfg.model.detector.backbone["pretrained"]  # so that it takes timm's
    with pytest.raises(UserError, match="pretrained would change nothing"):
        apply_options(cfg, [f"pretrained={weights}"])


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("max_epochs=2", "Did you mean train_cfg.max_epochs?"),
        ("lr=0.1", "Did you mean optim_wrapper.optimizer.lr?"),
        ("load_form=x.pth", "Did you mean load_from?"),
        ("train_cgf.max_epochs=2", "Did you mean train_cfg.max_epochs?"),
        ("test_pipeline.1.scale=(9,9)", "Did you mean test_dataloader.dataset.pipeline.1.scale?"),
        ("scale=(9,9)", "test_dataloader.dataset.pipeline.1.scale"),
        ("model.detector.test_cfg.rcnn.score_thresh=0.1", "rcnn.score_thr?"),
        ("default_hooks.checkpont=None", "Did you mean default_hooks.checkpoint?"),
        ("frozen_norm=no", "takes True or False"),
        ("model.detector.neck=dict(type='FPN')", "cannot take a dict"),
        ("model.reid_head.stripes.0=3", "Give the whole list"),
        ("custom_imports.imports=[no_such_part]", "No module named 'no_such_part'"),
    ],
)
def test_an_option_that_would_not_do_what_it_says_is_refused(demo, option, message):
    with pytest.raises(UserError, match=re.escape(message)):
        apply_options(demo, [option])


def test_whatever_mmengines_runner_reads_can_be_set(demo):
    keys = set(re.findall(r"self\.cfg\.get\(\s*'(\w+)'", inspect.getsource(Runner)))
    keys |= set(inspect.signature(Runner).parameters) - {"cfg", "launcher"}
    assert all(apply_options(demo, [f"{key}=None"])[key] is None for key in keys)


def test_one_data_root_never_makes_two_datasets_the_same(demo):
    one = demo.train_dataloader.dataset
    demo.train_dataloader.dataset = {"datasets": [one, {**one, "data_root": "other"}]}
    with pytest.raises(UserError, match="joins other and work_dirs/demo/data"):
        apply_options(demo, ["data_root=D"])
    with pytest.raises(UserError, match="No dataset"):
        apply_options(Config({"data_root": "a", "dataset": {"ann_file": "a/b"}}), ["data_root=D"])


def test_a_config_as_people_write_it_is_read_and_its_copy_is_the_same():
    text = '\ufefffrom pathlib import Path\r\nimport numpy\r\n_base_ = "mmps::sipn_demo.py"\r\n'
    cfg = read_config(own_config(text + 'load_from = Path("人") / "m.pth"'))
    Path("work").mkdir()
    dump_config(cfg, "work")
    assert cfg.load_from == str(Path("人/m.pth"))
    assert read_config("work/own.py").to_dict() == cfg.to_dict()


def test_every_shipped_config_is_copied_whole_without_the_slow_formatter(monkeypatch):
    monkeypatch.delattr("mmengine.config.config.FormatCode")
    for path in shipped_configs().values():
        cfg = read_any_config(path)
        dump_config(cfg, ".")
        assert Config.fromfile(path.name, import_custom_modules=False).to_dict() == cfg.to_dict()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("runner_type = 'mmdet.PersonSerchRunner'", "No runner is called"),
        ("randomness = dict(sed=1)", "'sed'"),
        ("custom_imports = ['mine']", "imports="),
    ],
)
def test_a_slip_in_a_config_is_named(line, message):
    with pytest.raises(UserError, match=message):
        mmps_tools.train.main([own_config(f"_base_ = 'mmps::sipn_demo'\n{line}")])
