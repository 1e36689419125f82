import shutil

import pytest

from mmps_tools import export
from sipn.search import PersonSearchInferencer
from tests.videos import Walks


@pytest.fixture(scope="session")
def search(model_file):
    return PersonSearchInferencer(model_file)


@pytest.fixture(scope="session")
def exported(model_file, tmp_path_factory):
    pytest.importorskip("onnxruntime")
    path = tmp_path_factory.mktemp("exported") / "model.onnx"
    export.main([str(model_file), "--out", str(path)])
    return path


@pytest.fixture(scope="session")
def walks():
    return Walks()


@pytest.fixture(scope="session")
def video(walks, tmp_path_factory):
    return walks.write(tmp_path_factory.mktemp("footage") / "walks.mp4")


@pytest.fixture(scope="session")
def index(search, video):
    search.index(video, video.with_name("walks.db"))
    return video.with_name("walks.db")


@pytest.fixture
def index_copy(index, tmp_path):
    return shutil.copy(index, tmp_path / "copy.db")


@pytest.fixture
def find(search, walks):
    """Search a gallery for one of the walks' people."""

    def find(person, gallery, **options):
        image, box = walks.query(person)
        return search(image, gallery, box, **options)

    return find
