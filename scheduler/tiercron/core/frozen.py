"""Frozen dataclasses that are quick to define and to make."""

from dataclasses import dataclass, field, fields
from typing import TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[T]) -> type[T]:
    """Only mypy refuses an assignment. `frozen=True` would make each instance cost thrice as much.

    Classes that users' code gets to see are frozen in the usual way.
    """
    cls.__doc__ = cls.__doc__ or cls.__name__  # Or `dataclass` would work out a signature for it.
    return dataclass(slots=True, unsafe_hash=True)(cls)


def field_names(cls: type) -> tuple[str, ...]:
    return tuple(each.name for each in fields(cls))
