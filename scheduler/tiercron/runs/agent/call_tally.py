"""How the tool calls of a whole run went, over all its conversations."""

from tiercron.store.blobs import Document


class CallTally:
    def __init__(self) -> None:
        self.unknown_action = False
        """An agent has answered although it could not tell what one of its actions did."""
        self._worked: set[str] = set()
        self._failed: set[str] = set()
        self._failed_actions: set[str] = set()

    def add(self, result: Document) -> None:
        """Take in the result of one conversation."""
        self.unknown_action |= result.get("unknown_action", False)
        self._worked.update(result.get("worked", ()))
        self._failed.update(result.get("failed", ()))
        self._failed_actions.update(result.get("failed_actions", ()))

    def broken_tools(self) -> list[str]:
        """A model can make up for a tool that reads by using another, but not for one that acts."""
        return sorted(self._failed_actions - self._worked if self._worked else self._failed)
