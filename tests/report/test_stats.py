import numpy as np
import pandas as pd
import pytest
from scipy import stats as reference

from tomutils import TomutilsError
from tomutils.report import stats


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


@pytest.mark.parametrize(
    ("values", "text"),
    [
        ({"a": 0.9, "b": 0.2, "c": 0.901}, "from 0.20 for “b” to 0.90 for “a” and 1 more"),
        ({"a": 0.5, "b": 0.5}, "no further than 0.50 for “a” and 1 more"),
        ({"a": np.nan}, "over no values"),
    ],
)
def test_extremes_name_the_ends_and_count_what_looks_the_same(values, text):
    assert stats.extremes(values) == text


def test_a_paired_difference_joins_by_item():
    ours, theirs = pd.Series({"a": 5, "b": 7, "c": 0}), pd.Series({"d": 9, "b": 4, "a": 4})
    found = stats.paired_difference(ours, theirs)  # differences of 1 and 3
    assert found == pytest.approx((2, 2 - 12.7062, 2 + 12.7062, 2), abs=1e-4)
    with pytest.raises(TomutilsError, match="item a occurs twice"):
        stats.paired_difference(pd.concat([ours, ours]), theirs)


def test_the_bootstrap_of_a_mean_has_the_normal_width():
    values = np.tile([0.0, 1.0], 200)
    means = stats.bootstrap(400, 4000, np.random.default_rng(0)) @ values / 400
    assert stats.interval(pd.Series(means)) == pytest.approx((0.5, 0.451, 0.549), abs=0.003)
