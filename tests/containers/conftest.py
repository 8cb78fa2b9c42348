import pytest

from tests.containers.engine import install_engine
from tests.containers.support import IMAGE
from tests.host.trees import host_at


@pytest.fixture(autouse=True)
def engine(tmp_path, monkeypatch):
    engine = install_engine(tmp_path, monkeypatch)
    engine.digest = engine.add_image(IMAGE)
    return engine


@pytest.fixture
def host(host_root):
    return host_at(host_root)
