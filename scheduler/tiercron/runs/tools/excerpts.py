"""Keep a part of a file as private as the whole file makes it."""

from collections.abc import Iterable

from tiercron.core.redaction import describe_first, redact
from tiercron.routing.masking import mask
from tiercron.routing.privacy import find, find_marking
from tiercron.runs.job_run import JobRun


class WholeText:
    """A text that is shown in parts. Making one, and its methods, block.

    The scan of a tool's result sees only a part: not a marking on the first page, and not the
    start of a secret whose end it has.
    """

    def __init__(self, run: JobRun, text: str) -> None:
        self._caller, self.masked = run.caller, 0
        if run.job.redacts:
            text, self.masked = mask(text, run.caller.patterns)
        self._secret = describe_first(text)
        self.text = redact(text) if self._secret else text
        """What parts are to be cut from."""

    def why_sensitive(self, lines: Iterable[str]) -> str | None:
        """`lines` are the whole lines of `text` that are shown, even if only in part."""
        caller = self._caller
        if caller.sensitive_reason or not caller.scan:
            return None
        if self._secret:
            return self._secret
        if not (finding := find(self.text, caller.patterns)):
            return None
        if marking := find_marking(self.text, caller.patterns):
            return marking
        # A password in one place does not make the other lines secret.
        masked, count = mask(self.text, caller.patterns)
        return None if count and set(masked.split("\n")).issuperset(lines) else finding.kind
