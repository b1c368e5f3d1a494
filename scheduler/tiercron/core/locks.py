"""A lock on a file, which the system drops when its holder dies."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_LOOK_EVERY = 0.05


@contextmanager
def locked(path: Path, wait: float) -> Iterator[bool]:
    """Says whether it got the lock within so many seconds."""
    descriptor, end = os.open(path, os.O_RDWR | os.O_CREAT, 0o600), time.monotonic() + wait
    try:
        while not (held := try_lock(descriptor)) and time.monotonic() < end:
            time.sleep(_LOOK_EVERY)
        yield held
    finally:
        os.close(descriptor)


def try_lock(descriptor: int, how: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(descriptor, how | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
