from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from tiercron.cli.times import near
from tiercron.core.errors import UsageError

BERLIN = ZoneInfo("Europe/Berlin")
NOW = datetime(2027, 3, 27, 22, tzinfo=BERLIN).timestamp()  # The clocks go forward that night.


@pytest.mark.parametrize(
    ("text", "ahead", "wanted"),
    [
        ("90m", True, "03-27 23:30"),
        ("1d", True, "03-28 23:00"),
        ("07:30", True, "03-28 07:30"),
        ("22:00", True, "03-28 22:00"),
        ("11 PM", True, "03-27 23:00"),
        ("12am", True, "03-28 00:00"),
        ("tomorrow 23:00", True, "03-28 23:00"),
        ("2027-04-01", True, "04-01 00:00"),
        (" 2027-04-01 07:30 ", True, "04-01 07:30"),
        ("2027-04-01T07:30Z", True, "04-01 09:30"),
        ("Monday 9am", True, "03-29 09:00"),
        ("sat 23:00", True, "03-27 23:00"),
        ("saturday", True, "04-03 00:00"),
        ("monday", False, "03-22 00:00"),
        ("sat 23:00", False, "03-20 23:00"),
        ("2 days ago", False, "03-25 22:00"),
        ("18:00", False, "03-27 18:00"),
        ("23:00", False, "03-26 23:00"),
        ("yesterday", False, "03-26 00:00"),
    ],
)
def test_times(text, ahead, wanted):
    found = near("--when", text, BERLIN, NOW, ahead=ahead)
    assert f"{datetime.fromtimestamp(found, BERLIN):%m-%d %H:%M}" == wanted


@pytest.mark.parametrize(
    ("text", "ahead", "words"),
    [
        *((text, True, "is not a time") for text in ("", "7", "25:00", "13pm", "-2h", "2h ago")),
        *((text, True, "is past") for text in ("2027-03-27", "today 9am", "0")),
        ("tomorrow", False, "is in the future"),
    ],
)
def test_refusals(text, ahead, words):
    with pytest.raises(UsageError, match=f"--when: .* {words}"):
        near("--when", text, BERLIN, NOW, ahead=ahead)
