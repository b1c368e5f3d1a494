"""Exact one-sided binomial bounds (Clopper-Pearson), and the verdict that they give. Pure."""

from enum import StrEnum
from math import ceil, exp, lgamma, log, log1p

RISK = 0.05
"""The chance that one comparison wrongly says `agrees` of any of its candidates."""


class Verdict(StrEnum):
    AGREES = "agrees"
    DIFFERS = "differs"
    UNSURE = "unsure"


def at_least(count: int, cases: int, rate: float) -> float:
    """The chance of `count` or more agreements, for a true rate strictly between 0 and 1."""
    whole, yes, no = lgamma(cases + 1), log(rate), log1p(-rate)
    return sum(
        exp(whole - lgamma(k + 1) - lgamma(cases - k + 1) + k * yes + (cases - k) * no)
        for k in range(count, cases + 1)
    )


def lower_bound(agreed: int, cases: int, risk: float) -> float:
    """The true rate is at least this, except with a chance of `risk`."""
    low, high = 0.0, 1.0
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if at_least(agreed, cases, middle) <= risk else (low, middle)
    return low


def verdict(agreed: int, differed: int, size: int, target: float, risk: float) -> Verdict:
    """For a sample of `size` cases, of which some may be untried.

    A verdict must hold however those would have gone. So stopping early, at any point and for any
    reason, gives only a verdict that the whole sample would have given.
    """
    if at_least(agreed, size, target) <= risk:
        return Verdict.AGREES
    if at_least(differed, size, 1 - target) <= risk:
        return Verdict.DIFFERS
    return Verdict.UNSURE


def fewest_cases(target: float, risk: float) -> int:
    """The smallest sample that can give `agrees`, if it has no disagreement."""
    return ceil(log(risk) / log(target))
