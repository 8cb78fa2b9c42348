import pytest

from tests.remote.machines import two_machines


@pytest.fixture
def machines():
    with two_machines() as made:
        yield made


@pytest.fixture
def sealed():
    """For a server that listens on every interface, which gets a network of only loopback."""
    with two_machines(joined=False) as made:
        yield made
