"""Who may look at the dashboard, and who may start a job. Pure."""

import hmac
import re
from base64 import b64decode
from ipaddress import ip_address

from starlette.datastructures import Headers

from tiercron.config.job import Webhook
from tiercron.config.provider import is_loopback
from tiercron.config.settings import Web


def _name(host: str) -> str:
    """Without its port, its brackets or the root's dot."""
    found = re.fullmatch(r"\[(.+)\](?::[0-9]+)?|([^:]+)(?::[0-9]+)?", host)
    return (found[1] or found[2] if found else host).lower().removesuffix(".")


def in_force(edited: Web | None, listen: tuple[str, int]) -> Web | None:
    """The settings as they are now, for the address that the daemon took when it started.

    None if nobody may look: `web` is gone, or has no token for an address that needs one.
    """
    if not edited or not (edited.token or is_loopback(listen[0])):
        return None
    return edited.model_copy(update={"listen": listen})


def knows_host(web: Web, header: str) -> bool:
    """A web page can point its own name at this machine, and would then read what we serve.

    It cannot do so with a bare address, which is what probes and scrapers in a cluster send.
    """
    name = _name(header)
    if is_loopback(name) or name in map(_name, (web.listen[0], *web.hosts)):
        return True
    try:
        ip_address(name)
    except ValueError:
        return False
    return not is_loopback(web.listen[0])


def admits(web: Web, authorization: str) -> bool:
    """The token as a bearer, or as the password of Basic authentication with any user name."""
    if not web.token:
        return True
    scheme, _, value = authorization.partition(" ")
    given = value.strip().encode("latin-1")
    match scheme.lower():
        case "basic":
            try:
                given = b64decode(given).partition(b":")[2]
            except ValueError:
                return False
        case "bearer":
            pass
        case _:
            return False
    return hmac.compare_digest(given, web.token.encode())


def is_forwarded(headers: Headers) -> bool:
    """Whether a proxy or a tunnel says that it has passed the request on."""
    return any(name in headers for name in ("forwarded", "x-forwarded-for", "x-real-ip"))


def may_trigger(webhook: Webhook, headers: Headers, body: bytes) -> bool:
    """The job's token as a bearer, or GitHub's signature of the body as it was sent."""
    if webhook.secret:
        given = headers.get("x-hub-signature-256", "").lower()
        wanted = "sha256=" + hmac.new(webhook.secret.encode(), body, "sha256").hexdigest()
    else:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not webhook.token:
            return False
        wanted = webhook.token
    return hmac.compare_digest(given.encode("latin-1").strip(), wanted.encode())
