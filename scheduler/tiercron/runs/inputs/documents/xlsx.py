"""The text of an XLSX workbook. This runs in the child process."""

import csv
from io import StringIO

from tiercron.routing.privacy import find_marking
from tiercron.runs.inputs.formats.xlsx import hidden_notes, sheets


def text(data: bytes) -> str:
    """Each visible sheet as CSV, under its name."""
    out = StringIO()
    for name, rows in sheets(data):
        if rows:
            out.write(f"\n## {name}\n")
            csv.writer(out, lineterminator="\n").writerows(rows)
    if find_marking("\n".join(hidden_notes(data))):  # So that the scan of this text finds one.
        out.write("\n[Confidential] A hidden sheet has a confidentiality marking.\n")
    return out.getvalue().lstrip()
