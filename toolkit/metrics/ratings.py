"""Grades on a scale, and Bradley-Terry ratings from comparisons in pairs. Knows no judge."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.sparse.csgraph import connected_components
from scipy.special import expit, log_expit, stdtrit

from toolkit.metrics.change import LEVEL
from toolkit.metrics.metric import Estimate, MetricSpec


@dataclass(frozen=True, kw_only=True)
class Grade(MetricSpec):
    """The mean on a scale from `low` to `high`. Its interval is that of a share, stretched to the scale."""

    low: int
    high: int

    def is_rate(self, rows: pd.DataFrame) -> bool:
        return False

    def interval_method(self, rows: pd.DataFrame) -> str:
        return "Wilson"

    def estimate(self, questions: pd.DataFrame) -> Estimate:
        width = self.high - self.low
        share = super().estimate(questions[["samples"]].assign(value=(questions["value"] - self.low) / width))
        value, low, high = (self.low + width * end for end in share[:3])
        return share._replace(value=value, ci_low=low, ci_high=high)


def bradley_terry(games: pd.DataFrame) -> tuple[pd.DataFrame, bool]:
    """By model, a `value` in log-odds with `ci_low` and `ci_high`; and whether pseudo-games were needed.

    A game is a question's `id`, the models `a` and `b`, and b's `share` of the win. The values' mean is 0. Only the
    largest group of models that games connect is rated. Where some won all their games against the rest, no finite
    rating is likeliest, so each pair that met gets one more game, a tie. The interval is a sandwich estimate, clustered
    by question, with one more coin toss for each pair so that it keeps its width when all questions agree.
    """
    if games.empty:
        return pd.DataFrame(columns=["value", "ci_low", "ci_high"], dtype=float), False
    games = _connected(games)
    models, wins = _wins(games)
    met = (wins + wins.T > 0).astype(float)
    if padded := connected_components(wins, connection="strong")[0] > 1:
        wins += met / 2

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        gaps = values[:, None] - values
        pull = wins * expit(-gaps)
        return -(wins * log_expit(gaps)).sum(), pull.sum(axis=0) - pull.sum(axis=1)

    values = minimize(loss, np.zeros(len(models)), jac=True, method="BFGS", tol=1e-9).x
    values -= values.mean()
    chances = expit(values[:, None] - values)
    bread = np.linalg.pinv(_laplacian((wins + wins.T) * chances * chances.T), rcond=1e-10, hermitian=True)

    a, b = (models.get_indexer(games[side]) for side in "ab")
    question, ids = pd.factorize(games["id"])
    surprise, scores = games["share"].to_numpy(float) - chances[b, a], np.zeros((len(ids), len(models)))
    np.add.at(scores, (question, b), surprise)
    np.add.at(scores, (question, a), -surprise)
    variances = np.diag(bread @ (scores.T @ scores + _laplacian(met / 4)) @ bread)
    half = stdtrit(len(ids) - 1, (1 + LEVEL) / 2) * np.sqrt(variances)
    return pd.DataFrame({"value": values, "ci_low": values - half, "ci_high": values + half}, models), bool(padded)


def _wins(games: pd.DataFrame) -> tuple[pd.Index, np.ndarray]:
    """The models, and how often each row's beat each column's."""
    models = pd.Index(pd.unique(games[["a", "b"]].to_numpy().ravel()))
    a, b = (models.get_indexer(games[side]) for side in "ab")
    wins, shares = np.zeros((len(models), len(models))), games["share"].to_numpy(float)
    np.add.at(wins, (b, a), shares)
    np.add.at(wins, (a, b), 1 - shares)
    return models, wins


def _connected(games: pd.DataFrame) -> pd.DataFrame:
    models, wins = _wins(games)
    groups = connected_components(wins, connection="weak")[1]
    return games[games["a"].isin(models[groups == np.bincount(groups).argmax()])]


def _laplacian(weights: np.ndarray) -> np.ndarray:
    return np.diag(weights.sum(axis=1)) - weights
