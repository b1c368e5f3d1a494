"""What Apprise does not offer: the reason that a send failed, and a choice of proxy.

Its plugins call `requests` and `smtplib` themselves, and answer only True or False. So the names
that they call are replaced, in Apprise's own modules. Outside `send`, these act as the originals.
"""

import json
import smtplib
import ssl
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any
from urllib.parse import urlsplit

import requests
from apprise import NotifyBase
from apprise.conversion import convert_between
from apprise.plugins.email.smtp import AppriseSMTPController
from requests.adapters import HTTPAdapter
from urllib3 import Retry
from urllib3.util import create_urllib3_context

from tiercron.alerts.progress import Recipients
from tiercron.alerts.sending import NotSent, Reason
from tiercron.core.proxies import proxy_for

Amend = Callable[[dict[str, Any]], None]
"""Adds fields to a JSON payload."""

_NO_ANSWER = (504, 524)
_BAD_CONTENT = (400, 413, 415, 422)


@dataclass(slots=True)
class _Send:
    env: Mapping[str, str]
    recipients: Recipients
    amend: Amend | None
    plain_text: str | None
    failures: list[NotSent] = field(default_factory=list)
    accepted: requests.Response | None = None
    """The latest request's answer, if it was a post and its status a success."""

    def fail(self, cause: str, reason: Reason, retry_after: float = 0) -> None:
        self.failures.append(NotSent(cause, reason, retry_after))
        if reason is Reason.DOUBT:
            self.recipients.doubt()


_current: ContextVar[_Send | None] = ContextVar("send", default=None)


def send(
    service: NotifyBase,
    call: dict[str, Any],
    amend: Amend | None,
    env: Mapping[str, str],
    recipients: Recipients,
) -> None:
    """Make one call of a service that `attach` has prepared. Blocks; raises NotSent."""
    this = _Send(env, recipients, amend, call.get("plain_text"))
    token, sent = _current.set(this), False
    with suppress(Exception):  # A plugin's error could quote the URL.
        sent = service._timed_send(**call)
    _current.reset(token)
    if sent:
        recipients.doubted.clear()
        return
    if not this.failures and this.accepted is not None:
        if any(word in this.accepted.text.lower() for word in ("err", "false", "fail", "invalid")):
            this.fail("the service answered with an error", Reason.CONTENT)
        else:
            this.fail("the service's answer was not understood", Reason.DOUBT)
    unknown = NotSent("the service could not be reached, or refused the message")
    raise max(this.failures, key=lambda failure: failure.reason, default=unknown)


def attach(service: Any) -> None:
    """Make a service report to `send`, and leave all waiting and retrying to the outbox."""
    for name, module in list(sys.modules.items()):
        if name.startswith("apprise.plugins."):
            if vars(module).get("requests") is requests:
                vars(module)["requests"] = _Requests()
            if name == "apprise.plugins.email.base":
                vars(module).update(AppriseSMTPController=_Smtp, convert_between=_plain_mail)
    throttle = service.throttle
    service.throttle = lambda last_io=None, wait=None: throttle(last_io)
    service.is_delivered = partial(_ask, Recipients.skips)
    service.mark_delivered = partial(_ask, Recipients.confirm)


def _ask(method: Callable[[Recipients, object], object], key: object, **_: object) -> bool:
    this = _current.get()
    # A bare object is Apprise's mark for a whole part, which the outbox keeps for itself.
    return this is not None and type(key) is not object and bool(method(this.recipients, key))


class _Requests:
    def __getattr__(self, name: str) -> Any:
        this = _current.get()
        if this and name in ("request", "get", "post", "put", "patch", "delete"):
            return partial(_request, this, name)
        return getattr(requests, name)


def _request(this: _Send, name: str, *args: Any, **options: Any) -> requests.Response:
    if this.amend and isinstance(options.get("data"), str | bytes):
        payload = json.loads(options["data"])
        this.amend(payload)
        options["data"] = json.dumps(payload, ensure_ascii=False).encode(errors="replace")
    this.accepted = None
    try:
        with _Session(this.env) as session:
            response: requests.Response = getattr(session, name)(*args, **options)
    except requests.RequestException as error:
        if _never_left(error):
            this.fail("the service could not be reached", Reason.REFUSED)
        else:
            this.fail("the service took the request and gave no answer", Reason.DOUBT)
        raise
    status, wait = response.status_code, _retry_after(response)
    if status == 429:
        this.fail("the service asks for fewer messages (HTTP 429)", Reason.RATE_LIMIT, wait)
        raise requests.RequestException  # Or some plugins would sleep, and post again.
    if status in _NO_ANSWER:
        this.fail(f"the service's gateway got no answer (HTTP {status})", Reason.DOUBT)
    elif status >= 300:
        reason = Reason.CONTENT if status in _BAD_CONTENT else Reason.REFUSED
        reason = Reason.RATE_LIMIT if wait else reason
        this.fail(f"the service refused the message (HTTP {status})", reason, wait)
    elif response.request.method != "GET":
        this.accepted = response
    return response


def _never_left(error: BaseException | None) -> bool:
    """A timeout or a reset has the same type in a TLS handshake as after the request was sent,
    so only the place where it was raised can tell."""
    if isinstance(error, ValueError | requests.ConnectTimeout):
        return True
    while error:
        if any(at.f_code.co_name == "connect" for at, _ in traceback.walk_tb(error.__traceback__)):
            return True
        error = error.__cause__ or error.__context__
    return False


def _retry_after(response: requests.Response) -> float:
    header = response.headers.get("retry-after", "")
    readings: tuple[Callable[[], float], ...] = (
        lambda: float(header),
        lambda: Retry().parse_retry_after(header),  # A date
        lambda: float(response.json()["parameters"]["retry_after"]),  # Telegram
        lambda: float(response.json()["retry_after"]),  # Discord
    )
    for read in readings if response.status_code in (429, 503) else ():
        with suppress(Exception):
            if (seconds := read()) > 0:
                return seconds
    return 0


class _Adapter(HTTPAdapter):
    """Left alone, `requests` reads its authorities for each connection, which takes 20 ms."""

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        super().cert_verify(conn, url, verify, cert)
        if conn.ca_certs and not (cert or conn.proxy):
            conn.conn_kw["ssl_context"], conn.ca_certs = _trusting(conn.ca_certs), None


@lru_cache(maxsize=4)
def _trusting(authorities: str) -> ssl.SSLContext:
    context = create_urllib3_context()
    context.load_verify_locations(authorities)
    return context


class _Session(requests.Session):
    """Chooses the proxy anew for each redirect, and from the home's variables alone."""

    def __init__(self, env: Mapping[str, str]) -> None:
        super().__init__()
        self._env = env
        self.mount("https://", _Adapter())

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        url = request.url or ""
        # A proxy would read what goes out unencrypted.
        proxy = proxy_for(url, self._env) if urlsplit(url).scheme == "https" else None
        # With `socks5h` the proxy looks the host up, as it does for models.
        options["proxies"] = {"https": proxy.replace("socks5://", "socks5h://")} if proxy else {}
        return super().send(request, **options)

    def rebuild_proxies(self, *_: Any, **__: Any) -> dict[str, str]:
        return {}


def _plain_mail(*args: Any) -> Any:
    """A mail's text alternative. Apprise's own drops the addresses of links."""
    this = _current.get()
    return (this and this.plain_text) or convert_between(*args)  # type: ignore[no-untyped-call]


class _Smtp(AppriseSMTPController):
    def sendmail(self, from_addr: str, to_addrs: list[str], message: str) -> bool:
        this, connection = _current.get(), self._socket
        if this is None or connection is None:
            return super().sendmail(from_addr, to_addrs, message)
        try:
            if not connection.sendmail(from_addr, to_addrs, message):
                return True
            # Sending it again repeats it to the addresses that took it, so that must be bounded.
            this.fail("the mail server refused some of the addresses", Reason.DOUBT)
        except smtplib.SMTPRecipientsRefused:
            this.fail("the mail server refused the address", Reason.REFUSED)
        except smtplib.SMTPResponseException as error:
            content = isinstance(error, smtplib.SMTPDataError) and error.smtp_code >= 500
            cause = f"the mail server refused the message (SMTP {error.smtp_code})"
            this.fail(cause, Reason.CONTENT if content else Reason.REFUSED)
        except OSError as error:
            if any(at.f_code.co_name == "data" for at, _ in traceback.walk_tb(error.__traceback__)):
                this.fail("the mail server took the message and gave no answer", Reason.DOUBT)
            else:
                this.fail("the mail server hung up", Reason.REFUSED)
        return False
