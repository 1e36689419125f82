"""One pass through the product, for trying a stack quickly: ``make smoke``."""

import json

from threadpoolctl import ThreadpoolController

import mmps_tools.doctor
import mmps_tools.search
import mmps_tools.train
from mmps import toolbox
from tests.configs.small import run, small
from tests.tools.test_commands import call, figures


def test_the_doctor_finds_the_stack_sound(capsys):
    call(mmps_tools.doctor)
    report = capsys.readouterr().out
    assert "ok     SIPN" in report and "ok     SALR" in report


def test_openmp_keeps_its_threads_on_a_busy_machine():
    runtimes = ThreadpoolController().select(user_api="openmp").lib_controllers
    for runtime in runtimes:
        runtime.dynlib.omp_set_dynamic(1)  # as conda's OpenCV does, after which training hung
    toolbox.install()
    assert {runtime.dynlib.omp_get_dynamic() for runtime in runtimes} == {0}


def test_the_demo_learns_and_finds_the_query(trained, drawn, tmp_path):
    assert figures(trained)["search/mAP"] > 80
    options = ["--gallery", *sorted(drawn.glob("frames/c1s2_*")), "--out-dir", tmp_path]
    options += ["--box", *(drawn / "query_box.txt").read_text().split()]
    call(mmps_tools.search, trained / "model.safetensors", drawn / "query.jpg", *options)
    assert json.loads((tmp_path / "hits.json").read_text())[0]["score"] > 0.7


def test_a_stock_detector_trains_through_mmcvs_ops(tiny, tmp_path):
    assert "search/mAP" in figures(run(mmps_tools.train, small("faster_rcnn"), tmp_path, tiny))
