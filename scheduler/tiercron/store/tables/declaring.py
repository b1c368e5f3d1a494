"""A class of annotations declares a table and types its rows, without the cost of an ORM."""

from types import NoneType, SimpleNamespace
from typing import Any, ClassVar, dataclass_transform, get_args

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
    TypeDecorator,
    false,
    text,
)

_TYPES = {str: String, int: Integer, bool: Boolean, bytes: LargeBinary}


def column(type_: object = None, **options: object) -> Any:
    """What an annotation cannot say: another SQL type, and the options of `Column`."""
    return type_, options


class Prose(TypeDecorator[str]):
    """Text from outside. PostgreSQL refuses NUL, and both databases refuse lone surrogates."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.encode(errors="replace").decode().replace("\0", "\ufffd")


def auto_id() -> Any:
    return column(BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


def real() -> Any:
    return column(Double)


def big() -> Any:
    return column(BigInteger)


def prose() -> Any:
    return column(Prose)


def default_zero() -> Any:
    return column(server_default=text("0"))


def default_live() -> Any:
    return column(server_default="live")


def default_false() -> Any:
    return column(server_default=false())


def partial_index(name: str, where: str, *columns: str) -> Index:
    """Migrations make it on both databases. Naming PostgreSQL here would import its dialect."""
    return Index(name, *columns, sqlite_where=text(where))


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
