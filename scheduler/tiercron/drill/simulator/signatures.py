"""The ids and signatures that the simulator hands out. It keeps no record: each can be derived."""

import json

from tiercron.core.hashes import text_hash
from tiercron.drill.simulator.exchange import Received

THOUGHT = "Simulated thought."
UNSIGNED = "skip_thought_signature_validator"
NO_REASONING_CONTENT = ("openai", "azure", "gemini", "groq", "mistral")
"""The providers whose chat messages have no such field."""


def call_id(got: Received, number: int) -> str:
    """In the provider's own style, which some other providers refuse."""
    unique = _digest(got.provider, got.conversation.turn, number)
    if got.provider == "mistral":
        return unique[:9]
    return f"{'toolu' if got.api == 'anthropic' else 'call'}_{unique[:24]}"


def thinking(got: Received, position: int) -> str:
    """Anthropic binds thinking to the system prompt, the tools and every earlier message."""
    before = got.body.get("system"), got.body.get("tools"), got.body["messages"][:position]
    return _digest(got.provider, got.model, before)


def encrypted(got: Received) -> str:
    """OpenAI's reasoning can be read only with a key of the account that it was made for."""
    return _digest(got.provider, got.model, got.key)


def thought_signature(got: Received) -> str:
    return _digest(got.provider, got.model)


def _digest(*values: object) -> str:
    return text_hash(json.dumps(values, sort_keys=True))
