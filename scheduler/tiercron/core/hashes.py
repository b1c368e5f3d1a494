"""A short, stable name for a text. Some are stored, so the way to make one may not change."""

from hashlib import sha256


def text_hash(text: str, length: int = 64) -> str:
    return sha256(text.encode(errors="surrogatepass")).hexdigest()[:length]
