import pytest

from tests.support.agents import Desk


@pytest.fixture
def desk(monkeypatch):
    return Desk(monkeypatch)
