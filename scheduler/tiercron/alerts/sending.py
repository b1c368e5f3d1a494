"""Turn a message into parts that can be sent one by one, or write one file. Blocking."""

from collections.abc import Callable, Mapping
from enum import IntEnum
from pathlib import Path

from tiercron.alerts.progress import Recipients, SendProgress
from tiercron.config.settings import Target
from tiercron.core.errors import TiercronError
from tiercron.core.files import replace_file
from tiercron.core.frozen import frozen


class Reason(IntEnum):
    """Why a send failed. When a URL's recipients fail in several ways, the highest is reported."""

    CONTENT = 1
    """The service refused what the message holds."""
    REFUSED = 2
    """The service refused for another reason, or could not be reached."""
    DOUBT = 3
    """The message went out and no clear answer came, so it may have arrived."""
    RATE_LIMIT = 4


class NotSent(TiercronError):
    """Its message holds no URL."""

    def __init__(self, cause: str, reason: Reason = Reason.REFUSED, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.reason, self.retry_after = reason, retry_after


@frozen
class Content:
    title: str
    body: str
    markdown: bool = False


@frozen
class Part:
    """As much of a message as a service takes in one post."""

    body: str
    send: Callable[[Mapping[str, str], Recipients], None]
    """Takes the variables that name proxies. Blocks; raises NotSent."""


def prepare(target: Target, content: Content) -> list[Part]:
    """The same arguments give the same parts. Raises NotSent."""
    from tiercron.alerts.services import parts

    return parts(target, content)


def valid_url(url: str) -> bool:
    from tiercron.alerts.services import open_service

    return open_service(url) is not None


def notify(target: Target, content: Content, env: Mapping[str, str]) -> None:
    """Send at once, with no outbox and no retry."""
    for index, part in enumerate(prepare(target, content)):
        part.send(env, Recipients(SendProgress(), index))


def write_file(path: Path, text: str, *, private: bool) -> None:
    try:
        replace_file(path, text.encode(), 0o600 if private else 0o666)
    except OSError as error:
        raise NotSent(f"the file could not be written: {error.strerror}") from None
