import json

import numpy as np
import pytest
import torch
from mmengine.config import Config
from PIL import Image

import mmps_tools.search
import mmps_tools.test
import mmps_tools.train
import salr.register  # noqa: F401
from mmps.errors import UserError
from mmps.model_file import read_model, write_model
from salr import storage
from salr.adapter import MMPretrainFeatures
from salr.estimator import SALR
from salr.features import ResNetStripes
from salr.resizing import resize
from tests.conftest import CONFIGS
from tests.salr.crops import drawn_crops, save_crop, small_salr
from tests.tools.test_commands import call, figures

LAYOUTS = {
    "viper": lambda person, n: f"cam_{'ab'[n]}/{3 * person:03d}_45.bmp",
    "prid450s": lambda person, n: f"cam_{'ab'[n]}/img_{person:04d}.png",
    "caviar": lambda person, n: f"CAVIARa/{person:04d}{(1, 11, 2, 12)[n]:03d}.jpg",
    "custom": lambda person, n: f"{('door', 'yard', 'door', 'hall')[n]}/p{person}/{n}.jpg",
}
SHORT = ["test_evaluator.protocol.trials=2", "test_evaluator.protocol.test_people=8"]


def write_dataset(root, layout, people=range(20)):
    for person in people:
        for n in range(2 if layout in ("viper", "prid450s") else 4):
            crop = drawn_crops()[person][n]
            far = layout == "caviar" and n % 2 == 0
            save_crop(root / LAYOUTS[layout](person, n), resize(crop, (30, 12)) if far else crop)
    return root


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    """Shortens a config, and stands random weights in for ImageNet's."""
    weights = tmp_path_factory.mktemp("weights") / "w.pth"
    torch.save(ResNetStripes().build().state_dict(), weights)
    return ["--cfg-options", *SHORT, f"pretrained={weights}"]


@pytest.fixture(scope="module")
def viper(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("viper"), "viper")


@pytest.fixture(scope="module")
def work(viper, options, tmp_path_factory):
    folder = tmp_path_factory.mktemp("salr")
    call(
        mmps_tools.train,
        CONFIGS / "salr_viper.py",
        "--data-root",
        viper,
        "--work-dir",
        folder,
        *options,
    )
    return folder


def test_training_writes_figures_with_their_spread_and_the_plots(work):
    names = {
        f"{m}/rank{r}{s}"
        for m in ("salr", "no_forest", "l2", "kissme")
        for r in (1, 5, 10, 20)
        for s in ("", "_std")
    }
    assert figures(work).keys() == names
    assert figures(work)["salr/rank1"] > 50  # chance is 12.5
    assert all(Image.open(work / name).width > 500 for name in ("cmc.png", "sdf.png"))


def test_a_model_that_would_not_open_is_not_trained(viper, tmp_path):
    options = ["--work-dir", tmp_path, "--cfg-options", *SHORT, "model.features.1.bins=(32,16,16)"]
    with pytest.raises(UserError, match="4,096 cells"):
        call(mmps_tools.train, CONFIGS / "salr_viper.py", "--data-root", viper, *options)


def test_the_model_file_tests_to_the_same_figures(work, viper, options, tmp_path):
    arguments = [CONFIGS / "salr_viper.py", work / "model.safetensors", "--data-root", viper]
    call(mmps_tools.test, *arguments, "--work-dir", tmp_path, "--out", tmp_path / "s.npz", *options)
    assert figures(tmp_path) == figures(work)
    assert np.load(tmp_path / "s.npz")["scores_1"].shape == (8, 8)
    log = next(tmp_path.glob("*.log")).read_text()
    assert "Trial 1/2 (the given model)" in log
    assert "Trial 2/2 (refitted)" in log  # some of its test people trained the model


def test_training_people_are_recognised_as_jpeg_and_refitting_needs_no_weights(viper, tmp_path):
    weights, config = tmp_path / "w.pth", tmp_path / "mine.py"
    torch.save(ResNetStripes().build().state_dict(), weights)
    config.write_text(f"_base_ = {str(CONFIGS / 'salr_viper.py')!r}\n")
    common = ["--work-dir", tmp_path, "--cfg-options", *SHORT]
    call(mmps_tools.train, config, "--data-root", viper, *common, f"pretrained={weights}")
    assert len(config.read_text().splitlines()) == 1  # the dump did not replace it
    weights.unlink()
    for path in viper.glob("*/*.bmp"):
        copy = tmp_path / "jpeg" / path.relative_to(viper).with_suffix(".jpg")
        copy.parent.mkdir(parents=True, exist_ok=True)
        Image.open(path).save(copy, quality=90)

    arguments = [config, tmp_path / "model.safetensors", "--data-root", tmp_path / "jpeg", *common]
    call(mmps_tools.test, *arguments)

    assert "Trial 2/2 (refitted)" in max(tmp_path.glob("*.log")).read_text()
    with pytest.raises(UserError, match="fixed by training"):
        call(mmps_tools.test, *arguments, "model.forest_weight=0")


def test_on_other_people_the_given_model_serves_every_trial(work, options, tmp_path):
    others = write_dataset(tmp_path / "others", "viper", range(20, 40))
    arguments = [CONFIGS / "salr_viper.py", work / "model.safetensors", "--data-root", others]
    call(mmps_tools.test, *arguments, "--work-dir", tmp_path, *options)
    assert next(tmp_path.glob("*.log")).read_text().count("(the given model)") == 2


def test_search_ranks_a_folder_of_crops(work, tmp_path):
    for person in range(20, 40):
        save_crop(tmp_path / "crops" / f"{person}.png", resize(drawn_crops()[person][1], (20, 8)))
    (tmp_path / "crops" / "bad.jpg").write_text("no image")
    crop = drawn_crops()[31][0]
    save_crop(tmp_path / "crop.png", crop)
    save_crop(tmp_path / "frame.png", np.pad(crop, [(50, 9), (70, 9), (0, 0)]))
    box = ["--box", 70, 50, 70 + crop.shape[1], 50 + crop.shape[0]]
    found = []
    for query in ([tmp_path / "crop.png"], [tmp_path / "frame.png", *box]):
        rest = ["--gallery", tmp_path / "crops", "--out-dir", tmp_path / "out", "--top-k", 99]
        call(mmps_tools.search, work / "model.safetensors", *query, *rest)
        found.append(json.loads((tmp_path / "out" / "hits.json").read_text()))
    assert found[0] == found[1]
    assert len(found[0]) == 20
    assert (found[0][0]["source"], found[0][0]["box"]) == (
        str(tmp_path / "crops/31.png"),
        [0, 0, 8, 20],
    )


@pytest.mark.parametrize(
    ("config", "layout"),
    [
        ("salr_prid450s", "prid450s"),
        ("salr_caviar", "caviar"),
        ("salr_custom", "custom"),
        ("salr_mlr_viper", "viper"),
        ("salr_prid450s_paper", "prid450s"),
        ("salr_caviar_paper", "caviar"),
        ("ablations/salr_scale_study", "viper"),  # and so salr_viper_paper
    ],
)
def test_each_shipped_config_runs_on_its_layout(config, layout, options, tmp_path):
    data = write_dataset(tmp_path / "data", layout, range(14))
    if "paper" in config or "study" in config:  # these have no network, so refuse its weights
        options = ["--cfg-options", *SHORT]
    call(
        mmps_tools.train,
        CONFIGS / f"{config}.py",
        "--data-root",
        data,
        "--work-dir",
        tmp_path,
        *options,
    )
    assert figures(tmp_path)["no_forest/rank1"] > 2 * 12.5  # twice chance
    assert ("kissme_sharp/rank1" in figures(tmp_path)) == ("study" in config)
    seen = storage.load(tmp_path / "model.safetensors").seen_
    if "paper" not in config:
        assert len(seen) == {"custom": 14 * 4, "caviar": 6 * 4}.get(layout, 6 * 2)
    if layout == "caviar":
        assert "probed from second" in next(tmp_path.glob("*.log")).read_text()


def test_a_tuning_run_writes_no_test_figures(tmp_path):
    data = write_dataset(tmp_path / "data", "viper", range(28))
    arguments = ["--data-root", data, "--work-dir", tmp_path, "--holdout", 0.4]
    call(mmps_tools.train, CONFIGS / "salr_viper_paper.py", *arguments, "--cfg-options", *SHORT)
    assert [path.name for path in tmp_path.glob("*metrics.json")] == ["holdout_metrics.json"]


def test_the_configs_model_is_the_estimators_default():
    settings = Config.fromfile(CONFIGS / "salr_viper.py").model
    settings.pop("type")
    described = []
    for estimator in (storage.build_estimator(**settings), SALR()):
        estimator.resolve_parts()
        described.append(
            [repr(value) for name, value in vars(estimator).items() if name.endswith("_")]
        )
    assert described[0] == described[1]


def test_a_model_of_the_other_method_is_refused(work, tmp_path):
    with pytest.raises(UserError, match="is a salr model, and this needs a sipn one"):
        call(mmps_tools.test, CONFIGS / "sipn_demo.py", work / "model.safetensors")


RESNET = {"type": "ResNet", "depth": 18, "out_indices": (0, 1)}


@pytest.mark.parametrize(
    ("model", "widths"),
    [
        (RESNET, [8 * 64, 8 * 128]),
        (
            {
                "type": "ImageClassifier",
                "backbone": RESNET,
                "neck": {"type": "GlobalAveragePooling"},
            },
            [64, 128],
        ),
        (
            {
                "type": "VisionTransformer",
                "arch": "deit-tiny",
                "img_size": (128, 48),
                "out_type": "raw",
            },
            [192],
        ),
    ],
    ids=["maps", "vectors", "tokens"],
)
def test_any_mmpretrain_model_gives_blocks_of_features(model, widths):
    blocks = MMPretrainFeatures(model, None)(drawn_crops()[0])
    assert [block.shape for block in blocks] == [(4, width) for width in widths]


def test_a_models_own_preprocessor_is_used():
    imagenet = {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375], "to_rgb": True}

    def features(**settings):
        model = {"type": "ImageClassifier", "backbone": RESNET, **settings}
        return MMPretrainFeatures(model, None)(drawn_crops()[0])[0]

    np.testing.assert_allclose(features(data_preprocessor=imagenet), features(), atol=1e-3)
    assert (
        np.abs(features(data_preprocessor=imagenet | {"to_rgb": False}) - features()).max() > 0.01
    )


def test_an_mmpretrain_model_is_saved_whole_and_may_name_no_code(tmp_path):
    probes, gallery = ([own[n] for own in drawn_crops()[:6]] for n in (0, 1))
    model = small_salr(features=[MMPretrainFeatures(RESNET, None)]).fit(
        probes, gallery, range(6), range(6)
    )
    storage.save(model, tmp_path / "m.safetensors")
    loaded = storage.load(tmp_path / "m.safetensors")
    assert np.array_equal(loaded.scores(probes, gallery), model.scores(probes, gallery))

    stored = read_model(tmp_path / "m.safetensors")
    stored.description["estimator"]["features"][0]["model"] = {"type": "os.getcwd"}
    write_model(tmp_path / "bad.safetensors", stored)
    with pytest.raises(UserError, match="not a registered part"):
        storage.load(tmp_path / "bad.safetensors")
