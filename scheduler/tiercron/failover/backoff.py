"""How often, and after how long, a request is sent again in an outage."""

from functools import cache

import tenacity

_LONGEST_BACKOFF = 60


@cache
def retrying(attempts: int, backoff: float) -> tenacity.Retrying:
    """Decides whether to try again, and after how long. The caller does the sleeping.

    AsyncRetrying would sleep by itself, but it inspects every callback on every attempt.
    """
    jittered = tenacity.wait_exponential(backoff, _LONGEST_BACKOFF) + tenacity.wait_random(
        0, backoff
    )

    def wait(state: tenacity.RetryCallState) -> float:
        assert state.outcome
        return max(jittered(state), state.outcome.result().reset_after or 0)

    return tenacity.Retrying(
        retry=tenacity.retry_if_result(bool),
        stop=tenacity.stop_after_attempt(attempts),
        wait=wait,
        sleep=lambda _: None,
        retry_error_callback=lambda _: None,
    )
