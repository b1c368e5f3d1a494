"""A class of annotations declares a table and types its rows, without the cost of an ORM."""

from types import NoneType, SimpleNamespace
from typing import Any, ClassVar, dataclass_transform, get_args

from sqlalchemy import Boolean, Column, Index, Integer, LargeBinary, MetaData, String, Table

_TYPES = {str: String, int: Integer, bool: Boolean, bytes: LargeBinary}


def column(type_: object = None, **options: object) -> Any:
    """What an annotation cannot say: another SQL type, and the options of `Column`."""
    return type_, options


@dataclass_transform(kw_only_default=True)
class Base(SimpleNamespace):
    """Each subclass adds a table to `metadata`. A field that a new row is not given is None."""

    metadata: ClassVar[MetaData] = MetaData()
    __tablename__: ClassVar[str]
    __table_args__: ClassVar[tuple[Index | dict[str, Any], ...]] = ()
    """Indexes, and then the options of `Table`."""

    def __init_subclass__(cls) -> None:
        columns: list[Column[Any]] = []
        for name, annotation in cls.__annotations__.items():
            kinds = get_args(annotation) or (annotation,)
            type_, options = vars(cls).get(name, column())
            nullable = NoneType in kinds
            columns.append(Column(name, type_ or _TYPES[kinds[0]], nullable=nullable, **options))
            setattr(cls, name, None)
        indexes = (each for each in cls.__table_args__ if isinstance(each, Index))
        options = next((each for each in cls.__table_args__ if isinstance(each, dict)), {})
        Table(cls.__tablename__, cls.metadata, *columns, *indexes, **options)
