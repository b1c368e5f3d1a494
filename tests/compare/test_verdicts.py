from fractions import Fraction
from math import comb

import pytest

from tiercron.runs.compare.verdicts import at_least, fewest_cases, lower_bound, verdict


def exactly(count, cases, rate):
    return comb(cases, count) * rate**count * (1 - rate) ** (cases - count)


@pytest.mark.parametrize(("count", "cases"), [(0, 0), (0, 5), (8, 8), (187, 200), (900, 1000)])
def test_the_tail_equals_the_sum_in_fractions(count, cases):
    whole = sum(exactly(k, cases, Fraction(9, 10)) for k in range(count, cases + 1))
    assert at_least(count, cases, 0.9) == pytest.approx(float(whole), rel=1e-9)


@pytest.mark.parametrize(
    ("target", "sizes"), [(0.9, (29, 46, 61, 103)), (0.95, (59, 93, 124, 208))]
)
def test_the_smallest_samples_that_agree(target, sizes):
    assert fewest_cases(target, 0.05) == sizes[0]
    for misses, size in zip((0, 1, 2, 5), sizes, strict=True):
        assert verdict(size - misses, misses, size, target, 0.05) == "agrees"
        assert verdict(size - misses - 1, misses, size - 1, target, 0.05) == "unsure"
        assert lower_bound(size - misses - 1, size - 1, 0.05) < target
        assert lower_bound(size - misses, size, 0.05) >= target


@pytest.mark.parametrize("size", [8, 29, 60, 200])
def test_at_the_target_itself_each_verdict_comes_at_most_one_time_in_twenty(size):
    for wrong in "agrees", "differs":
        counts = [k for k in range(size + 1) if verdict(k, size - k, size, 0.9, 0.05) == wrong]
        assert sum(exactly(k, size, 0.9) for k in counts) <= 0.05


def test_a_verdict_on_part_of_a_sample_is_that_of_the_whole():
    for agreed in range(51):
        for differed in range(51 - agreed):
            if (early := verdict(agreed, differed, 50, 0.8, 0.05)) != "unsure":
                assert verdict(agreed, 50 - agreed, 50, 0.8, 0.05) == early
                assert verdict(50 - differed, differed, 50, 0.8, 0.05) == early
