import numpy as np
import pytest
from scipy import stats as reference

from tomutils import stats
from tomutils.stats import Estimate


@pytest.mark.parametrize(("hits", "n"), [(0, 5), (3, 10), (7, 7)])
def test_a_share_has_wilsons_interval(hits, n):
    expected = reference.binomtest(hits, n).proportion_ci(method="wilson")
    assert stats.share([1] * hits + [0] * (n - hits)) == pytest.approx((hits / n, *expected, n))


def test_a_mean_has_students_interval_and_one_value_has_none():
    values = [1.0, 4.0, 2.0, 8.0]
    expected = reference.ttest_1samp(values, 0).confidence_interval()
    assert stats.mean([*values, np.nan]) == pytest.approx((3.75, *expected, 4))
    assert stats.bracketed(stats.mean([2.0])) == "2.00"


def test_copies_within_a_cluster_do_not_narrow_the_interval():
    values = np.arange(20.0)
    once = stats.clustered_mean(values, range(20))
    copied = stats.clustered_mean(np.tile(values, 5), [*range(20)] * 5)
    assert copied[:3] == pytest.approx(once[:3])


def test_every_effect_must_be_above_zero():
    up, unsure, down = (Estimate(x, x - 1, x + 1, 9) for x in (2, 0, -2))
    verdicts = [stats.verdict_above_zero(up, other) for other in (up, unsure, down)]
    assert verdicts == ["reproduced", "inconclusive", "not reproduced"]
    assert stats.verdict_above_zero(stats.mean([1.0])) == "inconclusive"
