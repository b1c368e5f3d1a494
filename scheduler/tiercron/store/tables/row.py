"""What the classes of all tables share."""

from types import SimpleNamespace
from typing import ClassVar, dataclass_transform


@dataclass_transform(kw_only_default=True)
class Row(SimpleNamespace):
    """A subclass's annotations are its table's columns."""

    table: ClassVar[str]
    columns: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls, table: str) -> None:
        cls.table, cls.columns = table, tuple(cls.__annotations__)

    @classmethod
    def columns_but(cls, *large: str) -> str:
        return ", ".join(column for column in cls.columns if column not in large)
