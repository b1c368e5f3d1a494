import pytest

from tests.support.postgres import postgres  # noqa: F401
from tiercron.store.database import Database
from tiercron.store.tables import Row


class Store(Database):
    def all(self, table):
        return self.read(lambda conn: conn.rows(Row, f"SELECT * FROM {table} ORDER BY 1"))


@pytest.fixture(params=["sqlite", "postgres"])
def place(request, tmp_path):
    if request.param == "sqlite":
        return tmp_path / "state/tiercron.db"
    return request.getfixturevalue("postgres").create()


@pytest.fixture
def db(place):
    with Store(place) as database:
        yield database
