"""A step's request and result as JSON, with long texts and images in blobs beside it.

A blob stands in the JSON as `{"$blob": HASH, "type": "text" | "bytes", "size": BYTES}`. A text's
also has `"loaded"`, the bytes that it takes in memory. A text that contains blobs, as a prompt
contains its inputs, is `{"$join": [PIECE, ...]}`. Only our own code chooses the keys of these
documents, so no data can pass for either form.
"""

import json
import sys
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from tiercron.store.connection import Connection

Document = dict[str, Any]
"""Its leaves may be bytes too."""

LONGEST_INLINE = 2048
_SPEED = 1  # zlib's fastest level: text packs nearly as well, in a quarter of the time.
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


@dataclass(slots=True)
class Packer:
    """Packs the documents of one run. It blocks while it packs a large one."""

    shared: list[tuple[str, Document]] = field(default_factory=list)
    """Long texts that later documents may contain, each with its reference."""

    def pack(self, document: Document, new: dict[str, bytes]) -> str:
        """Adds to `new` the blobs that must be stored with the JSON."""
        return _encode(self._packed(document, new))

    def _packed(self, value: Any, new: dict[str, bytes]) -> Any:
        if isinstance(value, str):
            return value if len(value) <= LONGEST_INLINE else self._text(value, new)
        if isinstance(value, dict):
            return {key: self._packed(item, new) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._packed(item, new) for item in value]
        return self._blob(value, "bytes", new) if isinstance(value, bytes) else value

    def _text(self, text: str, new: dict[str, bytes]) -> Document:
        for known, reference in self.shared:
            before, found, after = text.partition(known)
            if found:
                return {"$join": [self._packed(before, new), reference, self._packed(after, new)]}
        # One emoji makes Python take four bytes for every character of the text.
        loaded = sys.getsizeof(text)
        return self._blob(text.encode(errors="surrogatepass"), "text", new) | {"loaded": loaded}

    def _blob(self, data: bytes, kind: str, new: dict[str, bytes]) -> Document:
        name = sha256(data).hexdigest()
        if name not in new:
            new[name] = zlib.compress(data, _SPEED)
        return {"$blob": name, "type": kind, "size": len(data)}


def weight(value: Any) -> int:
    """About how many bytes a document holds, whether it is packed or not."""
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, dict):
        return int(value["size"]) if "$blob" in value else sum(map(weight, value.values()))
    return sum(map(weight, value)) if isinstance(value, list | tuple) else 0


def loaded_weight(value: Any) -> int:
    """About how much memory a packed document takes once it is unpacked."""
    if isinstance(value, dict):
        if "$blob" in value:  # An image is there a second time, in base64.
            return int(value.get("loaded", 2 * value["size"]))
        return sum(map(loaded_weight, value.values()))
    return sum(map(loaded_weight, value)) if isinstance(value, list) else weight(value)


def references(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and "$blob" in value:
        yield value["$blob"]
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from references(item)


def unpack(conn: Connection, value: Any) -> Any:
    """Put each blob back in its place. Raises ValueError if one is missing or damaged."""
    if isinstance(value, list):
        return [unpack(conn, item) for item in value]
    if not isinstance(value, dict):
        return value
    if "$join" in value:
        return "".join(unpack(conn, value["$join"]))
    if "$blob" not in value:
        return {key: unpack(conn, item) for key, item in value.items()}
    packed = conn.value("SELECT data FROM blobs WHERE hash = :hash", hash=value["$blob"])
    try:
        # Told the size, zlib fills one buffer instead of joining many.
        data = zlib.decompress(packed or b"", bufsize=value["size"] + 1)
    except zlib.error:
        raise ValueError("a blob is missing or damaged") from None
    return data.decode(errors="surrogatepass") if value["type"] == "text" else data
