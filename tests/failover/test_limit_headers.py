import httpx
import pytest

from tests.support.night import START
from tiercron.providers.rate_limits import stated_limits


@pytest.mark.parametrize(
    ("size", "remaining", "reset", "expected"),
    [
        ("14400", "14370", "2m59.56s", [(14400, 14370, 179.56)]),
        ("60", "59", "120ms", [(60, 59, 0.12)]),
        ("60", "59", "soon", [(60, 59, None)]),
        ("60", "59", "nan", [(60, 59, None)]),
        ("-1", "-1", "0", []),
        ("0", "0", "1s", []),
        ("inf", "5", "1s", []),
        ("60", "many", "1s", []),
    ],
)
def test_headers_are_read_only_where_they_make_sense(size, remaining, reset, expected):
    parts = {"Limit": size, "Remaining": remaining, "Reset": reset}
    headers = httpx.Headers({f"X-RateLimit-{part}-Requests": v for part, v in parts.items()})
    assert [limit[2:] for limit in stated_limits(headers, START)] == expected
