"""The encodings that a download claims to have."""

from w3lib.encoding import html_body_declared_encoding, http_content_type_encoding

_SNIFFED = 16_000


def declared_encodings(body: bytes, content_type: str) -> list[str]:
    """Likeliest first."""
    sent = http_content_type_encoding(content_type)
    own = html_body_declared_encoding(body[max(0, body.find(b"<?xml", 0, _SNIFFED)) :])
    # Servers say Latin-1 by default, and any bytes at all are valid in it.
    return [name for name in ((own, sent) if sent == "cp1252" else (sent, own)) if name]
