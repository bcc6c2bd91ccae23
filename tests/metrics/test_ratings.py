"""Bradley-Terry ratings and their intervals."""

from itertools import combinations

import choix
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit, stdtrit

from toolkit.metrics.ratings import bradley_terry

TRUTH = np.array([-0.9, -0.1, 0.2, 0.8])


def played(random, questions):
    """Each reply has a quality of its own, so the games of one question go together."""
    quality = TRUTH + random.gumbel(size=(questions, len(TRUTH)))
    games = [(id, a, b, float(one[b] > one[a])) for id, one in enumerate(quality) for a, b in combinations(range(4), 2)]
    return pd.DataFrame(games, columns=["id", "a", "b", "share"])


def test_ratings_are_those_of_choix_with_ties_and_missing_games():
    random = np.random.default_rng(0)
    games = played(random, 40).sample(frac=0.7, random_state=0)
    games.loc[games.index[:30], "share"] = random.choice([0.25, 0.5, 0.75], 30)
    wins = [(b, a) if turn < 4 * share else (a, b) for _, a, b, share in games.itertuples(False) for turn in range(4)]
    ratings, padded = bradley_terry(games)
    assert not padded and ratings.sort_index()["value"].to_numpy() == pytest.approx(
        choix.ilsr_pairwise(4, wins), abs=1e-5
    )


def test_intervals_are_those_of_a_clustered_logistic_regression():
    games = played(np.random.default_rng(1), 300)
    centred = np.vstack([np.eye(3), -np.ones(3)])
    fit = sm.Logit(games["share"], centred[games["b"]] - centred[games["a"]]).fit(
        disp=False, cov_type="cluster", cov_kwds={"groups": games["id"]}
    )
    ratings = bradley_terry(games)[0].sort_index()[:3]
    errors = (ratings["ci_high"] - ratings["value"]) / stdtrit(299, 0.975)
    assert errors.to_numpy() == pytest.approx(fit.bse.to_numpy(), rel=0.01)


def test_intervals_cover_the_truth_with_few_questions():
    random = np.random.default_rng(2)
    found = [bradley_terry(played(random, 20))[0].sort_index() for _ in range(100)]
    assert np.mean([(one["ci_low"] < TRUTH) & (one["ci_high"] > TRUTH) for one in found]) > 0.93


def test_a_model_that_always_wins_has_a_finite_rating_and_a_wide_interval():
    games = [(id, a, b, 1.0) for id in range(20) for a, b in combinations("xyz", 2)]
    ratings, padded = bradley_terry(pd.DataFrame(games, columns=["id", "a", "b", "share"]))
    assert padded and np.isfinite(ratings.to_numpy()).all() and ratings["value"].is_monotonic_increasing
    assert (ratings["ci_high"] - ratings["ci_low"] > 1).all() and expit(ratings["value"].diff()["z"]) > 0.95


def test_only_the_largest_connected_group_is_rated():
    games = [(id, a, b, id % 2) for id in range(4) for a, b in ["pq", "xy", "yz"]]
    assert list(bradley_terry(pd.DataFrame(games, columns=["id", "a", "b", "share"]))[0].index) == ["x", "y", "z"]
