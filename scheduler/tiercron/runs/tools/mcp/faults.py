"""The ways in which a request to a server ends without an answer.

Each message goes on from the server's name: "the MCP server git" + " exited with status 1".
"""

MOST_BYTES = 20 * 2**20
"""Of one message, and of all that a server may write without answering."""

TOO_LARGE = "sent a message over the limit of 20 MiB"


class ServerFault(Exception):
    def __init__(self, why: str, fix: str = "") -> None:
        super().__init__(why)
        self.why, self.fix = why, fix


class Unavailable(ServerFault):
    """The server did nothing, and may work later."""


class Misconfigured(Unavailable):
    """Waiting will not help."""


class SessionEnded(Unavailable):
    """The request was not taken, and a new connection may take it at once."""


class Busy(Unavailable):
    """It works, but this call's turn did not come."""


class Lost(ServerFault):
    """The request was sent, and nobody knows what became of it."""


class TimedOut(Lost):
    pass


class Refused(ServerFault):
    """The server answered this request with an error."""
