"""What a plugin may override. This guards against mistakes; it is no sandbox."""

from tiercron.config.settings import PluginTrust
from tiercron.core.frozen import frozen
from tiercron.core.messages import Hop
from tiercron.llm.results import PluginLlmTrustError
from tiercron.llm.surface import Ask


@frozen
class TrustPolicy:
    plugin_id: str
    trust: PluginTrust

    def check_switches(self, ask: Ask) -> None:
        for override in "provider", "model", "agent_id", "profile":
            if getattr(ask, override):
                self._require(self._switch(override), f"may not set {override}")

    def check_lists(self, ask: Ask, hop: Hop) -> None:
        self._require(self._lacking(hop, bool(ask.provider), bool(ask.model)), f"may not use {hop}")

    def routed(self, chain: tuple[Hop, ...], usual: tuple[Hop, ...]) -> tuple[Hop, ...]:
        """A task's or the router's chain, less the fallbacks that this plugin could not choose."""

        def lacking(hop: Hop) -> str | None:
            return self._lacking(
                hop, hop.provider != usual[0].provider, hop.model != usual[0].model
            )

        self._require(lacking(chain[0]), f"may not be routed to {chain[0]}")
        return tuple(hop for hop in chain if hop in usual or not lacking(hop))

    def _switch(self, override: str) -> str | None:
        switch = f"allow_{override}_override"
        return None if getattr(self.trust, switch) else f"set {switch}: true"

    def _lacking(self, hop: Hop, provider: bool, model: bool) -> str | None:
        """The change of settings that this hop needs, if any."""
        for changed, override, allowed, names in (
            (provider, "provider", self.trust.allowed_providers, {hop.provider}),
            (model, "model", self.trust.allowed_models, {hop.model, str(hop)}),
        ):
            if changed and (fix := self._switch(override)):
                return fix
            if changed and allowed is not None and not {"*", *names}.intersection(allowed):
                return f"add it to allowed_{override}s"
        return None

    def _require(self, fix: str | None, refusal: str) -> None:
        if fix:
            raise PluginLlmTrustError(
                f"plugin {self.plugin_id} {refusal}; to allow it, {fix} "
                f"under plugins.entries.{self.plugin_id}.llm"
            )
