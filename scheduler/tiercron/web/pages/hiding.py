"""What of a run may be served."""

from collections.abc import Iterator, Sequence

from tiercron.config.catalog import Catalog
from tiercron.core.frozen import frozen
from tiercron.routing.privacy import find
from tiercron.store.runs import marks_all
from tiercron.store.tables import Run, Step
from tiercron.store.transcript import Transcript


@frozen
class Privacy:
    reason: str | None
    """Why all of the run is sensitive."""
    patterns: tuple[str, ...] | None
    """None if the job has turned the scan off."""

    @classmethod
    def of(cls, catalog: Catalog, run: Run, own_steps: Sequence[Step]) -> "Privacy":
        """A run gets its mark only when it stops, so the marks of its steps count too."""
        marks = (step.sensitive_reason for step in own_steps)
        reason = run.sensitive_reason if marks_all(run) else next(filter(None, marks), None)
        job, settings = catalog.jobs.get(run.job), catalog.home.settings
        if job and job.sensitive is False and not run.sensitive_reason:
            return cls(reason, None)
        # The job may have had another agent when it ran.
        profiles = (settings.profile(agent) for agent in (None, *settings.agents))
        patterns = (pattern for profile in profiles for pattern in profile.sensitivity.patterns)
        return cls(reason, tuple(dict.fromkeys(patterns)))

    def hides(self, *texts: str) -> bool:
        """Some texts are stored unscanned, or before their scan: stderr, a list, an answer."""
        if self.reason or self.patterns is None:
            return bool(self.reason)
        return find("\n".join(texts), self.patterns) is not None

    def hides_transcript(self, talk: Transcript) -> bool:
        """One sensitive entry hides it all: the earlier ones say what that entry is about."""
        marked = any(
            turn.sensitive or any(call.sensitive for call in turn.calls)
            for turn in talk.all_turns()
        )
        return talk.sensitive or marked or self.hides(*_texts(talk))


def _texts(talk: Transcript) -> Iterator[str]:
    yield talk.prompt.text
    for turn in talk.all_turns():
        excerpts = turn.reasoning, *turn.summaries, *(call.result for call in turn.calls)
        yield from (excerpt.text for excerpt in excerpts if excerpt)
        yield from (turn.text, *(call.arguments for call in turn.calls))
