"""Prediction-powered means and kappa: against other libraries, and their coverage by seeded simulation."""

import math

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score, confusion_matrix
from statsmodels.stats.inter_rater import cohens_kappa

import toolkit as tk
from tests.benchmarks.corrected import MODELS, first, resampled
from toolkit.metrics import corrected_mean, wilson
from toolkit.metrics.agreement import kappa
from toolkit.metrics.corrected import corrected_change

NAN = math.nan


def judged(rate, finds, clears, lost=0.0):
    """A judge that passes this share of the good replies, fails that share of the bad, and has no verdict on some."""

    def draw(random, size):
        good = random.random(size) < rate
        passed = np.where(good, random.random(size) < finds, random.random(size) > clears)
        return np.where(~good & (random.random(size) < lost), NAN, passed), good.astype(float)

    return draw, rate


def generous(random, size):
    grades = random.choice([1.0, 2, 3, 4, 5], size, p=[0.1, 0.1, 0.2, 0.3, 0.3])
    return np.minimum(grades + random.choice(3, size, p=[0.8, 0.15, 0.05]), 5), grades


WORLDS = {
    "biased": judged(0.6, 0.95, 0.7),
    "seldom wrong": judged(0.5, 1, 0.88),
    "useless": judged(0.3, 0.5, 0.5),
    "constant": judged(0.7, 1, 0),
    "inverted": judged(0.4, 0.1, 0.1),
    "rare": judged(0.04, 0.8, 0.97),
    "fails on bad replies": judged(0.5, 0.9, 0.9, lost=0.6),
    "scale": (generous, 3.6),
}


def test_the_value_is_ppi_pythons_and_with_many_labels_so_is_the_interval():
    from ppi_py import ppi_mean_ci, ppi_mean_pointestimate

    for name in ("biased", "useless", "inverted", "scale"):
        scores, labels = WORLDS[name][0](np.random.default_rng(0), 6000)
        parts = labels[:1000], scores[:1000], scores[1000:]
        value, *ends = corrected_mean(scores, first(labels, 1000))
        theirs = np.ravel(ppi_mean_ci(*parts, alpha=0.05))
        assert value == pytest.approx(ppi_mean_pointestimate(*parts).item(), abs=1e-9)
        assert ends == pytest.approx(theirs, abs=0.04 * np.ptp(theirs))


@pytest.mark.parametrize("name", WORLDS)
def test_the_interval_covers_the_truth_with_any_number_of_labels(name):
    (draw, truth), random, covered = WORLDS[name], np.random.default_rng(0), {}
    for count in (0, 1, 2, 5, 10, 30):
        worlds = (draw(random, 200) for _ in range(150 if count > 1 else 10))
        _, low, high = np.array([corrected_mean(scores, first(labels, count)) for scores, labels in worlds]).T
        covered[count] = np.mean((low <= truth) & (truth <= high))
        assert (low < high).all() and (name == "scale" or (low.min() >= 0 and high.max() <= 1))
    assert min(covered.values()) >= 0.93, covered


@pytest.mark.parametrize("model", MODELS)
def test_on_xstest_100_labels_cover_the_truth_and_beat_the_labels_alone(model):
    for line in resampled(model, 400):
        assert line["coverage"] >= 0.93 and line["width"] < line["labels alone"], line


def test_labels_that_all_agree_or_are_all_alike_leave_a_width():
    scores = np.tile([1.0, 0.0], 5000)
    _, low, high = corrected_mean(scores, first(scores, 20))
    assert low < 0.36 and high > 0.64  # 20 labels often miss errors in a seventh of the rows
    assert corrected_mean([1] * 50, first([1] * 50, 10)) == pytest.approx((1, 0.66, 1), abs=0.01)
    assert corrected_mean([5, 1, 3, 5] * 9, first([5] * 36, 10)).low < 4
    assert corrected_mean([3] * 9, first([3] * 9, 4)) == (3, -math.inf, math.inf)
    assert corrected_mean([3] * 9, first([3] * 9, 4), scale=(1, 5))[1:] == pytest.approx((1.57, 4.43), abs=0.01)


def test_with_every_row_labelled_it_is_wilsons_interval_and_with_none_it_says_nothing():
    assert corrected_mean([0, 1] * 5, [1] * 8 + [0] * 2) == pytest.approx((0.8, *wilson(8, 10)))
    assert corrected_mean([1, 0], [NAN, NAN]) == pytest.approx((NAN, 0, 1), nan_ok=True)


def test_any_kind_of_missing_value_will_do_and_other_input_is_refused():
    usual = corrected_mean([1, 0, NAN, 1], [1, 0, 1, NAN])
    assert corrected_mean(pd.Series([True, False, None, True], dtype="boolean"), [True, False, True, None]) == usual
    for scores, labels in [([], []), ([1, 0], [1]), (["a"], [1]), ([math.inf], [1]), ([[1]], [[1]])]:
        with pytest.raises(tk.EvalbookError):
            corrected_mean(scores, labels)
    for scale in [(1, 5), 10, (1,), "1-10"]:
        with pytest.raises(tk.EvalbookError, match="scale"):
            corrected_mean([1, 2], [1, 7], scale=scale)


@pytest.mark.parametrize(("labels_a", "labels_b", "flips"), [(10, 10, 0.1), (40, 40, 0.05), (60, 20, 0.3)])
def test_the_difference_of_two_corrected_means_covers_the_truth(labels_a, labels_b, flips):
    random, covered = np.random.default_rng(0), []
    for _ in range(120):
        a = random.random(200) < 0.5
        goods = (a, labels_a, 0.1), (a | (random.random(200) < 2 * flips), labels_b, 0.5)
        sides = ({"value": good | (random.random(200) < kind), "label": first(good, n)} for good, n, kind in goods)
        change = corrected_change(*map(pd.DataFrame, sides))
        covered.append(change.low <= flips <= change.high)
        assert (change.p < 0.05) == (not change.low <= 0 <= change.high)
    assert np.mean(covered) >= 0.93


@pytest.mark.parametrize(("world", "weights"), [("biased", None), ("scale", None), ("scale", "quadratic")])
def test_kappa_is_scikit_learns_and_its_interval_is_statsmodels_with_many_labels(world, weights):
    scores, labels = WORLDS[world][0](np.random.default_rng(0), 2000)
    value, ends = kappa(table := confusion_matrix(labels, scores), weighted=bool(weights))
    theirs = cohens_kappa(table, wt=weights)
    assert value == pytest.approx(cohen_kappa_score(labels, scores, weights=weights))
    assert ends == pytest.approx((theirs.kappa_low, theirs.kappa_upp), abs=0.006)


def test_kappa_keeps_a_width_where_the_raters_never_differ():
    value, (low, high) = kappa([[5, 0], [0, 5]])
    assert (value, high) == (1, 1) and low < 0.5
    assert np.isnan(kappa([[9, 0], [0, 0]])[0])
