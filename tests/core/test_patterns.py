import re
from pathlib import Path

import tiercron


def test_no_pattern_repeats_a_group_possessively():
    """Python before 3.11.5, as in Debian 12, matches `(?:ab)*+` wrongly. `(?>(?:ab)*)` is right."""
    sources = list(Path(tiercron.__file__).parent.rglob("*.py"))
    possessive = re.compile(r"(?<!\\)\)(?:[*+?]|\{+[\d,]+\}+)\+")
    assert len(sources) > 100
    assert [path.name for path in sources if possessive.search(path.read_text())] == []
