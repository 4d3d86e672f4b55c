"""A head for one station's own ground: the federation's scores, corrected by a ridge on the station's own residuals.

How much of the federation's scores to take, and how strong a ridge, is judged by cross-validation. With few labels that
is mostly luck, so all choices are averaged by their merit. A usual ridge, and the federation's head, start ahead.

Scores here have three axes: the rows, the options, and the choices. A choice is an image's class, a cell's, or a tag's
yes or no.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from operator import add
from typing import NamedTuple, TypeAlias

import numpy as np

from fedrs_common.solve.head import Head, emphasis_of
from fedrs_common.solve.scatter import divided
from fedrs_common.solve.statistics import Statistics, row_weights
from fedrs_common.tensors import Array

Fold: TypeAlias = Callable[[], Iterable[tuple[Array, Array]]]
"""Yields batches of rows and their targets, as `LearningTask.regression` gives them."""

_TRUSTS = np.array([0, 0.3, 0.6, 1])
_RIDGES, _USUAL_RIDGE, _DECADES = np.logspace(-1.5, 2, 8), 0.3, 0.7
"""Penalties on all rows together, for each standardised feature, and how far the best lies from the usual."""
_LEAD = 0.6
"""By how much a ridge's first score usually leads its second. The federation's logits are scaled to that."""
_LEAST_OPTIMISM, _MOST_OPTIMISM = 0.1, 0.45
"""How far an exact head has moved towards the label of a row that it has learnt. The worse it fits, the further."""
_SHARPNESS, _COST_OF_AN_ERROR, _HEAD_START = 10.0, 1.5, 1.0
"""From scores that lead by 1 to probabilities; and in log odds, one wrong example and the federation's own head."""
_PRIOR_ROWS, _MOST_TRIAL_ROWS = 10, 4000
_TEMPERATURES = np.geomspace(0.1, 2, 14)
_NEVER = -1e3
"""Under this bias, a head does not know the class."""


class _Trial(NamedTuple):
    """Some rows of one fold, with their labels as shares, and their weights."""

    rows: Array
    labels: Array
    weights: Array


def solve(folds: Sequence[Fold], examples: int, federation: Head, *, is_exact: bool, balance: float = 0.0) -> Head:
    """Solve for a head of the same shape as the federation's. The folds have so many `examples` between them.

    `is_exact` says that the federation's head was solved from exact statistics, of which these rows are a part.
    """
    summed = [Statistics.of(fold()) for fold in folds]
    total, trials = reduce(add, summed), list(_trials(folds, summed))
    has_tags, rows = total.is_multilabel, np.vstack([trial.rows for trial in trials])
    shared = _as_scores(federation, has_tags)
    shared *= _LEAD / _usual_lead(np.tensordot(rows, shared, 1))
    shown = np.concatenate([trial.labels for trial in trials])
    misfit = np.mean(np.tensordot(rows, shared, 1).argmax(axis=1) != shown.argmax(axis=1))
    misfit *= examples / (examples + 2 * _PRIOR_ROWS)  # One wrong answer in ten may be chance.
    optimism = min(_LEAST_OPTIMISM + 3 * float(misfit), _MOST_OPTIMISM) if is_exact else 0.0
    emphasis = emphasis_of(total.targets.ravel() / total.rows, balance).reshape(total.targets.shape) * total.choices
    # Only the axes along which the station has rows can be corrected, and with few rows those are few.
    standardise, unscale = _standardising(total)
    spectrum, axes = np.linalg.eigh(standardise @ total.with_ones()[0] @ standardise.T)
    axes = axes[:, spectrum > 1e-9 * spectrum[-1]]
    turn, along = axes.T @ standardise, np.tensordot(axes.T @ unscale, shared, 1)

    def corrections(statistics: Statistics) -> Iterator[tuple[Array, Array]]:
        """For each ridge, yield its fit to the labels and its fit to the federation's scores."""
        gram, cross = statistics.with_ones()
        values, vectors = np.linalg.eigh(turn @ gram @ turn.T)
        back, labels = turn.T @ vectors, _by_choice(cross * emphasis, has_tags)
        fitted = np.tensordot(back.T, labels, 1), np.tensordot(vectors.T, along, 1) * values[:, None, None]
        for ridge in _RIDGES * total.width:
            own, theirs = (np.tensordot(back, each / (values[:, None, None] + ridge), 1) for each in fitted)
            yield own, theirs

    def candidates(fits: Iterable[Sequence[Array]], scores: Array) -> Array:
        return np.array([scores, *(own + trust * (scores - theirs) for own, theirs in fits for trust in _TRUSTS)])

    def tried(trial: _Trial, fold: Statistics) -> Array:
        fits = ([np.tensordot(trial.rows, each, 1) for each in fit] for fit in corrections(total + -1 * fold))
        pull = optimism * (trial.labels - 1 / trial.labels.shape[1])
        return candidates(fits, (np.tensordot(trial.rows, shared, 1) - pull) / (1 - optimism))

    scores = np.concatenate([tried(trial, fold) for trial, fold in zip(trials, summed, strict=True)], axis=1)
    labels = np.concatenate([trial.labels * trial.weights[:, None, None] for trial in trials])
    shares = _shares(scores, labels / labels.sum() * examples)
    scale = _sharpness(np.tensordot(shares, scores, 1), labels)
    return _as_head(scale * np.tensordot(shares, candidates(corrections(total), shared), 1), federation, has_tags)


def _trials(folds: Sequence[Fold], summed: Sequence[Statistics]) -> Iterator[_Trial]:
    rng, share = np.random.default_rng(0), _MOST_TRIAL_ROWS / sum(each.rows for each in summed)
    for fold, statistics in zip(folds, summed, strict=True):
        drawn = ((rows, targets, rng.random(len(rows)) < share * row_weights(targets)) for rows, targets in fold())
        rows, targets = map(np.concatenate, zip(*((rows[at], targets[at]) for rows, targets, at in drawn), strict=True))
        labels, weights = _by_choice(targets, statistics.is_multilabel), row_weights(targets)
        labels = divided(labels, labels.sum(axis=1, keepdims=True))
        yield _Trial(np.column_stack([rows, np.ones(len(rows))]), labels, np.maximum(weights, 1 / share))


def _standardising(total: Statistics) -> tuple[Array, Array]:
    """Return the matrix that standardises rows which end in a one, and that which puts a head on such rows."""
    mean = total.flat()[0].sum(axis=1) / total.rows
    variance = (total.squares / total.rows - mean**2).clip(min=0)
    variance = (variance * total.rows + variance.mean() * _PRIOR_ROWS) / (total.rows + _PRIOR_ROWS)
    deviation = np.append(np.sqrt(variance + 1e-9 * np.square(mean).mean() + 1e-30), total.width**-0.5)
    forward, back = np.diag(1 / deviation), np.diag(deviation)
    forward[:-1, -1], back[-1, :-1] = -mean / deviation[:-1], mean * deviation[-1]
    return forward, back


def _by_choice(targets: Array, has_tags: bool) -> Array:
    return (
        targets.swapaxes(1, 2)
        if has_tags
        else targets.reshape(len(targets), targets.shape[1], math.prod(targets.shape[2:]))
    )


def _as_scores(head: Head, has_tags: bool) -> Array:
    """Return a head for rows that end in a one, with each choice's scores about zero."""
    whole = np.moveaxis(np.concatenate([head.weight, head.bias[..., None]], axis=-1), -1, 0).astype(np.float64)
    is_known = whole[-1] > _NEVER
    if has_tags:
        return np.asarray(np.stack([-whole, whole], axis=1) * is_known)
    centred = (whole - (whole * is_known).sum(axis=1, keepdims=True) / is_known.sum(axis=0).clip(min=1)) * is_known
    return _by_choice(centred, has_tags)


def _as_head(scores: Array, like: Head, has_tags: bool) -> Head:
    whole = scores[:, 1] - scores[:, 0] if has_tags else scores.reshape(-1, *like.bias.shape)
    return Head(np.moveaxis(whole[:-1], 0, -1).astype(np.float32), whole[-1].astype(np.float32), 0.0)


def _usual_lead(scores: Array) -> float:
    ordered = np.sort(scores, axis=1)
    return float((ordered[:, -1] - ordered[:, -2]).mean()) or 1.0


def _softmax(scores: Array, axis: int) -> Array:
    odds = np.exp(scores - scores.max(axis=axis, keepdims=True))
    return np.asarray(odds / odds.sum(axis=axis, keepdims=True))


def _shares(scores: Array, labels: Array) -> Array:
    """Return what to multiply each candidate by. The first is the federation's head as it is."""
    leads = np.array([_usual_lead(each) for each in scores])
    right = [np.vdot(_softmax(_SHARPNESS * each / lead, 1), labels) for each, lead in zip(scores, leads, strict=True)]
    starts = -np.square(np.log10(_RIDGES / _USUAL_RIDGE) / _DECADES) / 2
    merits = _COST_OF_AN_ERROR * np.array(right) + np.append(_HEAD_START, starts.repeat(len(_TRUSTS)))
    return np.asarray(_softmax(merits, 0) / leads)


def _sharpness(scores: Array, labels: Array) -> float:
    """Return the factor that makes the scores logits. A little doubt is kept, as a few rows may all be right."""
    doubted = labels + labels.sum(axis=1, keepdims=True) / (len(labels) * labels.shape[1])
    likelihoods = [np.vdot(np.log(_softmax(scores / each, 1) + 1e-12), doubted) for each in _TEMPERATURES]
    return float(1 / _TEMPERATURES[np.argmax(likelihoods)])
