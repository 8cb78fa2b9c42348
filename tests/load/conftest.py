from tests.servers.conftest import wide_deep

__all__ = ["wide_deep"]
