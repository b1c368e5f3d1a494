"""CSV, XLSX, JSON, JSON Lines, feeds and lines as lists of items. All of it blocks.

Values come one at a time, so `Failed` may be raised after some of them have been given.
"""

from tiercron.runs.inputs.formats.keys import Lister
from tiercron.runs.inputs.formats.reading import as_text, format_of, records

__all__ = ["Lister", "as_text", "format_of", "records"]
