import pytest

from nbayes import significance


def test_wilson_lower_bound_matches_closed_form_for_all_correct():
    assert significance.compute_wilson_lower_bound(100, 100) == pytest.approx(
        100 / (100 + 2.3263**2), abs=1e-5
    )
    assert significance.compute_wilson_lower_bound(0, 0) == 0


def test_agresti_coull_margin_is_positive_at_perfect_accuracy():
    assert significance.compute_agresti_coull_margin(0.5, 96) == pytest.approx(0.098)
    assert significance.compute_agresti_coull_margin(1.0, 96) == pytest.approx(1.96 * 0.014)


def test_two_proportion_z_score_applies_continuity_correction():
    assert significance.compute_two_proportion_z_score(120, 200, 80, 200) == pytest.approx(3.9)
    assert significance.compute_two_proportion_z_score(0, 0, 80, 200) == 0


@pytest.mark.parametrize(
    ("count", "other_count", "expected"), [(65, 35, False), (66, 34, True), (0, 0, False)]
)
def test_sign_test_threshold_is_exclusive(count, other_count, expected):
    assert significance.run_sign_test(count, other_count, z_threshold=3) is expected


@pytest.mark.parametrize(("count", "expected"), [(130, False), (131, True)])
def test_poisson_test_threshold_is_exclusive(count, expected):
    assert significance.run_poisson_test(count, 100, z_threshold=3) is expected
