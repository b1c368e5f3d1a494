"""Refuse to look up or connect to any host but this machine's loopback, and log each try.

Python's sockets are watched by an audit hook. The HTTP transport is native code, so it is stopped
where it chooses a route.
"""

import os
import socket
import sys
from importlib.machinery import PathFinder
from ipaddress import ip_address
from urllib.parse import urlsplit

LOG = "TIERCRON_TEST_HOSTS"
"""The variable that names the log. A child process that has it is guarded too."""
_TRANSPORT = "tiercron.core.http"
_LOOKUPS = ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr")


def is_allowed(host):
    try:
        address = ip_address(host)
    except ValueError:
        return host.lower() in ("", "localhost")
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def _check(host, error):
    host = host.decode() if isinstance(host, bytes) else host or ""
    if not is_allowed(host):
        with open(_log, "a") as log:
            print(host, file=log)
        raise error(f"a test may not reach {host}")


def _audit(event, args):
    if event in _LOOKUPS:
        _check(args[0], OSError)
    elif event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        _check(args[1][0], OSError)


def _guard_transport(http):
    choose = http.Transport._route

    def checked(transport, url):
        route = choose(transport, url)
        _check(urlsplit(route.proxy).hostname if route.proxy else url.host, http.httpx.ConnectError)
        return route

    http.Transport._route = checked


class _OnImport:
    """Importing the transport here would hide from tests what a command really imports."""

    def find_spec(self, name, path, target=None):
        if name != _TRANSPORT:
            return None
        spec = PathFinder.find_spec(name, path)
        load = spec.loader.exec_module

        def load_guarded(module):
            load(module)
            _guard_transport(module)

        spec.loader.exec_module = load_guarded
        return spec


def install():
    global _log
    _log = os.environ[LOG]
    sys.addaudithook(_audit)
    # smtplib would ask the name server about this machine, to greet a server with its name.
    socket.getfqdn = lambda name="": name or "localhost.localdomain"
    if _TRANSPORT in sys.modules:
        _guard_transport(sys.modules[_TRANSPORT])
    else:
        sys.meta_path.insert(0, _OnImport())
