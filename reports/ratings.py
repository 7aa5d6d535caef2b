"""Win rates and Bradley-Terry Elo, from a matrix whose [i, j] counts the tasks where i beat j."""

import math

import numpy as np
from scipy import optimize, special
from scipy.sparse import csgraph

MEAN_ELO = 1000.0
_ELO_PER_LOGIT = 400 / math.log(10)


def count_wins(rates: np.ndarray, *, half_ties: bool = False) -> np.ndarray:
    """The matrix of wins. `rates` is [model, task]. A tie is dropped, or half a win for each."""
    wins = np.array([(row > rates).sum(axis=1) for row in rates], dtype=float)
    if half_ties:
        wins += (rates.shape[1] - wins - wins.T) / 2
        np.fill_diagonal(wins, 0)
    return wins


def win_rates(wins: np.ndarray) -> list[float]:
    """Each model's share of its games. One that has neither won nor lost stands at one half."""
    played = (wins + wins.T).sum(axis=1)
    return [
        float(won / games) if games else 0.5
        for won, games in zip(wins.sum(axis=1), played, strict=True)
    ]


def fit_elo(wins: np.ndarray, anchor: int | None = None) -> tuple[list[float], bool]:
    """The maximum-likelihood ratings, and whether they had to be regularised.

    The mean, or the anchor, is at 1000. No maximum exists when some models never beat the rest.
    Every pair then gets one more game, drawn.
    """
    if len(wins) == 1:
        return [MEAN_ELO], False
    regularized = bool(csgraph.connected_components(wins > 0, connection="strong")[0] > 1)
    if regularized:
        wins = wins + (1 - np.eye(len(wins))) / 2
    strengths = _maximise_likelihood(wins / wins.sum())
    origin = strengths.mean() if anchor is None else strengths[anchor]
    return (MEAN_ELO + _ELO_PER_LOGIT * (strengths - origin)).tolist(), regularized


def _maximise_likelihood(wins: np.ndarray) -> np.ndarray:
    """The strengths, in logits.

    The likelihood ignores a common shift, so a penalty on their sum fixes that without moving any
    gap.
    """
    games = wins + wins.T

    def loss(x: np.ndarray) -> float:
        return float(-(wins * special.log_expit(x[:, None] - x)).sum() + x.sum() ** 2 / 2)

    def gradient(x: np.ndarray) -> np.ndarray:
        return (games * special.expit(x[:, None] - x) - wins).sum(axis=1) + x.sum()

    def hessian(x: np.ndarray) -> np.ndarray:
        chance = special.expit(x[:, None] - x)
        weights = games * chance * (1 - chance)
        return np.diag(weights.sum(axis=1)) - weights + 1

    start = np.zeros(len(wins))
    fit = optimize.minimize(
        loss, start, jac=gradient, hess=hessian, method="trust-exact", tol=1e-11
    )
    return fit.x
