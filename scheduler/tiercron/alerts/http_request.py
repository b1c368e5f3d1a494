"""An `http` delivery's request as the outbox keeps it: with references in place of secrets."""

import json
import re
from collections.abc import Mapping
from dataclasses import field
from typing import Self
from urllib.parse import urlsplit

from tiercron.config.variables import Expansion
from tiercron.core.errors import Failed
from tiercron.core.frozen import frozen
from tiercron.core.hashes import text_hash
from tiercron.core.redaction import known_secrets, redact

_REFERENCE = re.compile("\n([0-9a-f]{8})\n")  # No URL or header has a line break of its own.


@frozen
class HttpRequest:
    method: str
    url: str = field(repr=False)
    """With the values of its templates, but still with `${VAR}`, as the headers are."""
    headers: Mapping[str, str] = field(repr=False)
    idempotency_key: str
    trusted: bool

    def stored(self) -> str:
        headers = {name: self._hidden(value) for name, value in self.headers.items()}
        url = self._hidden(self.url)
        return json.dumps([self.method, url, headers, self.idempotency_key, self.trusted])

    @classmethod
    def of(cls, stored: str) -> Self:
        return cls(*json.loads(stored))

    def filled(self, env: Mapping[str, str]) -> tuple[str, dict[str, str]]:
        """The URL and the headers to send. Raises Failed if a secret is no longer there."""
        headers = {name: self._restored(value) for name, value in self.headers.items()}
        expansion = Expansion(env)
        whole = expansion.apply({"url": self._restored(self.url), "headers": headers})
        if expansion.faults:
            raise Failed(expansion.faults[0][1])
        return whole["url"].strip(), whole["headers"]

    def _hidden(self, text: str) -> str:
        """A secret that the job's file spells out is found again among the known secrets."""
        for secret in known_secrets():
            if secret in text:
                text = text.replace(secret, f"\n{self._reference(secret)}\n")
        return text

    def _restored(self, text: str) -> str:
        if "\n" not in text:
            return text
        secrets = {self._reference(secret): secret for secret in known_secrets()}
        if not secrets.keys() >= set(_REFERENCE.findall(text)):
            raise Failed("a secret that it uses is no longer in the job's file")
        return _REFERENCE.sub(lambda found: secrets[found[1]], text)

    def _reference(self, secret: str) -> str:
        return text_hash(self.idempotency_key + secret, 8)


def origin_of(url: str, env: Mapping[str, str]) -> str:
    """All that is ever shown of a URL. It is the `target` of the URL's messages."""
    parts = urlsplit(Expansion(env).apply(url).strip())
    return f"{parts.scheme}://{redact(parts.netloc.rpartition('@')[2])}"
