"""Calibration statistics against scikit-learn, statsmodels and worked values, and the guarantees by simulation."""

import numpy as np
import pytest
from scipy.special import expit, log_softmax, softmax
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from statsmodels.discrete.conditional_models import ConditionalLogit
from statsmodels.stats.proportion import proportion_confint

from toolkit.core.errors import InputError
from toolkit.metrics import ece, fit_temperature
from toolkit.metrics.calibration import ece_floor, fit_bias
from toolkit.metrics.guarantees import conformal_cutoff, risk_threshold
from toolkit.metrics.resampling import percentile_interval, resampled_means

NINETY = np.log([[0.9, 0.1]] * 4)


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_a_confidence_of_one_is_in_the_last_bin():
    assert ece([0.95, 1.0], [True, False], 10) == pytest.approx(0.475)


@pytest.mark.parametrize("bins", [1, 7, 15])
def test_ece_matches_scikit_learn(random, bins):
    stated = random.random(500)
    right = random.random(500) < stated**2
    accuracy, confidence = calibration_curve(right, stated, n_bins=bins)
    counts = np.histogram(stated, bins, (0, 1))[0]
    assert ece(stated, right, bins) == pytest.approx(np.abs(accuracy - confidence) @ counts / 500)


@pytest.mark.parametrize(
    "arguments",
    [([], [], 10), ([0.5], [1, 0], 10), ([1.2], [1], 10), ([np.nan], [1], 10), ([0.5], [2], 10), ([0.5], [1], 2.5)],
)
def test_ece_refuses(arguments):
    with pytest.raises(InputError):
        ece(*arguments)


def test_the_worked_temperature():
    temperature = fit_temperature(NINETY, [0, 0, 0, 1])
    assert temperature == pytest.approx(2)
    losses = [log_loss([0, 0, 0, 1], softmax(NINETY / t, axis=1)) for t in (1, temperature)]
    assert losses == pytest.approx([0.6547, 0.5623], abs=1e-4)


@pytest.mark.parametrize("scale", [0.001, 1, 1000])
@pytest.mark.parametrize("size", [4, 40])
def test_labels_that_are_all_right_or_all_wrong_warn_and_move_the_temperature_their_way(size, scale):
    with pytest.warns(UserWarning, match="no best temperature"):
        right, wrong = (fit_temperature(np.log([[0.9, 0.1]] * size) * scale, [label] * size) for label in (0, 1))
    assert 0.55 < right <= 1.002 and wrong > 2


def simulated(random, size, *, options=4, spread=2.0):
    """A calibrated model's logits, the true probabilities, and labels drawn from them."""
    logits = spread * random.normal(size=(size, options))
    chances = softmax(logits, axis=1)
    return logits, chances, (chances.cumsum(1) < random.random((size, 1))).sum(1)


def expected_loss(logits, chances):
    return -(chances * log_softmax(logits, axis=1)).sum(1).mean()


@pytest.mark.filterwarnings("ignore:these examples give no best temperature")
@pytest.mark.parametrize("size", [10, 40, 100, 1000])
def test_the_temperature_spares_a_calibrated_model_and_repairs_an_overconfident_one(random, size):
    """The excess is the NLL on new questions less the lowest possible. `-s` prints the table of docs/decisions.md."""
    test, chances, _ = simulated(random, 2000)
    sure, sure_chances, _ = simulated(random, 2000, spread=25)  # right in 97% of cases
    excess = {"calibrated": [], "overconfident": [], "all right": [], "all wrong": []}
    for _ in range(min(100, 10_000 // size)):
        logits, _, labels = simulated(random, size)
        for name, factor in [("calibrated", 1), ("overconfident", 3)]:
            temperature = fit_temperature(factor * logits, labels)
            excess[name].append(expected_loss(factor * test / temperature, chances) - expected_loss(test, chances))
        drawn = random.permutation(sure)[:size]
        temperature = fit_temperature(drawn, drawn.argmax(1))
        excess["all right"].append(expected_loss(sure / temperature, sure_chances) - expected_loss(sure, sure_chances))
        temperature = fit_temperature(logits, logits.argmin(1))
        excess["all wrong"].append(expected_loss(test / temperature, np.full_like(test, 0.25)) - np.log(4))
    means = {name: round(float(np.mean(own)), 3) for name, own in excess.items()}
    raw = [
        expected_loss(3 * test, chances) - expected_loss(test, chances),
        expected_loss(test, 0 * test + 0.25) - np.log(4),
    ]
    print(size, means, f"unscaled: overconfident {raw[0]:.3f}, all wrong {raw[1]:.3f}")
    assert means["calibrated"] < 0.001 + 0.35 / size and means["overconfident"] < raw[0] * 3 / size
    assert means["all right"] < (0.01 if size <= 100 else 0.05) and means["all wrong"] < raw[1] / 20


@pytest.mark.parametrize("size", [20, 77, 400])
def test_biases_on_77_labels_do_no_harm_and_mend_real_ones(random, size):
    test, chances, _ = simulated(random, 1000, options=77)
    excess = {0: [], 1.5: []}
    for spread, own in [*excess.items()] * 3:
        (logits, _, labels), off = simulated(random, size, options=77), spread * random.normal(size=77)
        [temperature], bias = fit_bias(logits + off, labels, [range(77)] * size, [0] * size)
        alone = expected_loss((test + off) / fit_temperature(logits + off, labels), chances)
        own.append(expected_loss((test + off) / temperature + bias, chances) - alone)
    print(size, {spread: round(float(np.mean(own)), 3) for spread, own in excess.items()})
    assert np.mean(excess[0]) < 0.03 and np.mean(excess[1.5]) < (0.01 if size < 77 else -0.1)


def test_tied_options_leave_the_temperature_alone():
    assert fit_temperature([[1, 1], [0, 0, 0]], [0, 2]) == 1


def test_the_fit_on_rows_of_different_lengths_matches_statsmodels(random):
    logits = [3 * random.normal(size=size) for size in random.integers(2, 6, 120)]
    labels = [random.choice(len(row), p=softmax(row / 1.4)) for row in logits]
    chosen = np.concatenate([np.eye(len(row))[label] for row, label in zip(logits, labels, strict=True)])
    groups = np.repeat(np.arange(120), [len(row) for row in logits])
    peer = ConditionalLogit(chosen, np.concatenate(logits)[:, None], groups=groups).fit(disp=False)
    assert fit_temperature(logits, labels) == pytest.approx(1 / peer.params[0], rel=1e-3)


def test_the_bias_fit_matches_logistic_regression(random):
    gap = 3 * random.normal(size=4000)
    labels = (random.random(4000) < expit(gap / 2 + 1)).astype(int)
    [temperature], bias = fit_bias(np.column_stack([0 * gap, gap]), labels, [[0, 1]] * 4000, [0] * 4000)
    peer = LogisticRegression(C=1e9).fit(gap[:, None], labels)
    assert [1 / temperature, bias[1] - bias[0]] == pytest.approx([peer.coef_[0, 0], peer.intercept_[0]], abs=5e-3)


@pytest.mark.parametrize(
    ("logits", "labels"),
    [
        ([], []),
        ([[1, 2]], [2]),
        ([[1, 2]], [-1]),
        ([[1, 2]], [0.5]),
        ([[1]], [0]),
        ([[np.nan, 1]], [1]),
        ([1, 2], [0, 1]),
    ],
)
def test_the_fit_refuses(logits, labels):
    with pytest.raises(InputError):
        fit_temperature(logits, labels)


def test_the_noise_floor_tells_a_calibrated_model_from_one_that_is_not(random):
    stated = random.uniform(0.5, 1, 100)
    seen = [ece(stated, random.random(100) < stated) for _ in range(1000)]
    floor = ece_floor(stated, random.random(100) < stated - 0.3)
    assert floor.mean == pytest.approx(np.mean(seen), rel=0.05)
    assert np.mean(np.array(seen) > floor.high) == pytest.approx(0.05, abs=0.025)
    assert floor.p_value < 0.01


def test_resampling_keeps_a_cluster_together(random):
    values = random.normal(size=(200, 1))
    alone, copied = resampled_means(values, range(200)), resampled_means(values.repeat(5, 0), np.arange(1000) // 5)
    assert copied == pytest.approx(alone)
    low, high = percentile_interval(values.mean(), alone)
    assert high - low == pytest.approx(2 * 1.96 * values.std() / 200**0.5, rel=0.1)


def test_the_threshold_s_bound_is_clopper_and_pearson_s():
    found = risk_threshold(np.linspace(0.5, 1, 1000), np.arange(1000) % 50 > 0, 0.1)
    assert found[:4] == (0, 1, 1000, 20)
    assert found.bound == pytest.approx(proportion_confint(20, 1000, 2 * 0.05 / 10, "beta")[1])
    assert risk_threshold([0.9] * 28, [True] * 28, 0.1).threshold is None
    assert risk_threshold([0.9] * 29, [True] * 29, 0.1).coverage == 1


@pytest.mark.parametrize("tied", [False, True])
def test_the_threshold_keeps_its_promise(random, tied):
    """An overconfident model: it states c, uniform on 0.5 to 1, and is right with probability c squared."""
    population = np.linspace(0.5, 1, 21 if tied else 20_001)
    broken, coverages = 0, []
    for _ in range(1000):
        stated = random.choice(population, 1000)
        found = risk_threshold(stated, random.random(1000) < stated**2, 0.2)
        broken += found.threshold is not None and np.mean(1 - population[population >= found.threshold] ** 2) > 0.2
        coverages.append(found.coverage)
    print(f"promise broken in {broken} of 1000; mean coverage {np.mean(coverages):.3f}")
    assert broken <= 50 and np.mean(coverages) > 0.15


@pytest.mark.parametrize("size", [9, 30, 99])
def test_conformal_sets_keep_their_promise(random, size):
    chances = random.beta(2, 1, (20_000, size + 1))
    covered = np.mean([row[0] >= conformal_cutoff(row[1:], 0.1) for row in chances])
    print(f"{size} examples: coverage {covered:.4f}")
    assert 0.9 - 0.007 <= covered <= 0.9 + 1 / (size + 1) + 0.007


def test_too_few_examples_give_sets_of_everything():
    assert conformal_cutoff([0.9] * 8, 0.1) == 0
