"""How the tool calls of a whole run went, over all its conversations."""

from tiercron.store.blobs import Document


class CallTally:
    def __init__(self) -> None:
        self.unknown_action = False
        """An agent has answered although it could not tell what one of its actions did."""
        self.broken_tools: set[str] = set()
        self.broken = 0
        """The conversations that ended without the work of one of those tools."""
        self.any_worked = False
        self._with_calls = 0
        self._action_undone = False

    def add(self, result: Document) -> None:
        """Take in the result of one conversation."""
        self.unknown_action |= result.get("unknown_action", False)
        self.any_worked |= result.get("any_worked", False)
        self._with_calls += result.get("made_calls", False)
        self._action_undone |= result.get("action_undone", False)
        if broken := result.get("broken_tools"):
            self.broken += 1
            self.broken_tools.update(broken)

    @property
    def needs_alert(self) -> bool:
        """It is ordinary that some items cannot be looked up, but not that most cannot."""
        return self._action_undone or 2 * self.broken > self._with_calls


def why_broken(result: Document) -> str | None:
    """What is remembered with the items that this conversation did."""
    tools = result.get("broken_tools")
    return f"calls of {', '.join(tools)} did not work" if tools else None
