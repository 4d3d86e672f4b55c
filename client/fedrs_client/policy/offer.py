"""Which of a station's samples a run gets: those of stored batches, and those that are due for a new one."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Self

import numpy as np

from fedrs_client.policy.budget import Budget, Release, labels_of
from fedrs_common import storage
from fedrs_common.coarse import Groups
from fedrs_common.config.sections import DELTA
from fedrs_common.errors import InputError
from fedrs_common.features.samples import Sample
from fedrs_common.names import class_key
from fedrs_common.privacy import costs, gaussian
from fedrs_common.protocol.plan import Plan
from fedrs_common.tensors import Array

log = logging.getLogger(__name__)

COUNT, SURVEY, BATCH, MASKED_BATCH, SCORES = "count", "survey", "batch", "masked batch", "scores"
"""The kinds of release."""
_FEWEST_OF_ONE_CLASS, _FEWEST_A_CLASS, _LEAST_GROWTH = 25, 10, 0.25
"""New samples are worth another noise once one class or the average class has so many, and grows by this share."""


@dataclass(frozen=True)
class Offer:
    batches: list[Release]
    """The stored batches that count. Under masks, they are the station's tries at this run's sum."""
    due: list[Sample]
    owed: Mapping[str, Array]
    """By kind of release, what each due sample has yet to pay for one."""
    waiting: int = 0
    """How many new samples are too few for a batch so far."""

    @classmethod
    def of(cls, budget: Budget, plan: Plan, features: str, samples: Mapping[str, Sample], groups: Groups) -> Self:
        """Raise InputError if the station has nothing left to give."""
        config, cost = plan.config, costs.of_sample(plan.config.privacy)
        if config.privacy.secure_aggregation:
            of_sum = (each for each in budget.of_kind(MASKED_BATCH, features) if each.purpose.subject == sum_of(plan))
            tries = [each for each in of_sum if each.purpose.groups == groups]
            if tries:
                return cls._for(tries, [samples[key] for key in tries[0].labels if key in samples])
            batches = []
        else:
            noisy_enough = (batch for batch in budget.of_kind(BATCH, features) if batch.cost <= costs.BATCH * cost)
            alike = (batch for batch in noisy_enough if batch.purpose.groups == groups)
            batches = [batch for batch in alike if _still_stands(batch, samples, config.classes)]
        batched = {key for batch in batches for key in batch.labels}
        new = [sample for key, sample in samples.items() if key not in batched]
        owed = _owed(budget, plan, features, new)
        can_pay = budget.affords(new, sum(owed.values()))
        due = list(compress(new, can_pay))
        if not due and not batches:
            raise InputError(_why_nothing_is_left(budget, plan, features, new))
        if len(due) < len(new):
            log.warning("%d samples are left out, as they or their ground have been spent", len(new) - len(due))
        if batches and not _is_worth_a_noise(due, [samples[key] for key in batched if key in samples]):
            return cls._for(batches, [], waiting=len(due))
        owed = {kind: each[can_pay] for kind, each in owed.items()}
        # A count for each new sample would add noise, and would show the moment at which it came.
        uncounted, counted = list(compress(due, owed[COUNT])), list(compress(due, owed[COUNT] == 0))
        if counted and not _is_worth_a_noise(uncounted, counted):
            owed[COUNT] *= 0
        return cls(batches, due, owed)

    @classmethod
    def _for(cls, batches: list[Release], due: list[Sample], waiting: int = 0) -> Self:
        """Return an offer for which nothing more is paid."""
        return cls(batches, due, dict.fromkeys((COUNT, SURVEY, BATCH), np.zeros(len(due))), waiting)

    def paid(self, batch: Release) -> Self:
        """Return the offer once the due samples are in that batch. A masked one may have to be made again."""
        return self._for([*self.batches, batch], self.due if batch.purpose.kind == MASKED_BATCH else [])

    @property
    def keys(self) -> set[str]:
        return {key for batch in self.batches for key in batch.labels} | {sample.key for sample in self.due}


def sum_of(plan: Plan) -> str:
    """Name a run's masked sum. The same id with another epsilon is another sum."""
    return storage.fingerprint(plan.run_id, costs.of_sample(plan.config.privacy))


def _owed(budget: Budget, plan: Plan, features: str, samples: Sequence[Sample]) -> dict[str, Array]:
    """What a batch costs follows from the releases that have left, so that it tells of no single sample."""
    cost = costs.of_sample(plan.config.privacy)
    count, survey = costs.COUNT * cost, costs.SURVEY * cost
    usual = {(COUNT, "", count), (SURVEY, features, survey)}
    earlier = {(each.purpose.kind, each.purpose.features, each.cost) for each in budget.releases}
    is_less = plan.config.privacy.secure_aggregation or any(each[0] in (COUNT, SURVEY) for each in earlier - usual)
    return {
        COUNT: count * budget.lacking(samples, COUNT, "", count),
        SURVEY: survey * budget.lacking(samples, SURVEY, features, survey),
        BATCH: np.full(len(samples), cost * (costs.LEAST_BATCH if is_less else costs.BATCH)),
    }


def _still_stands(batch: Release, samples: Mapping[str, Sample], classes: Sequence[str]) -> bool:
    """No sample can be taken out of a batch. So it counts until most of them are gone, or have other labels."""
    known = set(map(class_key, batch.purpose.classes))

    def is_as_it_was(key: str) -> bool:
        return known.intersection(labels_of(samples[key], classes).splitlines()) == set(batch.labels[key].splitlines())

    left = sum(map(is_as_it_was, batch.labels.keys() & samples.keys()))
    if 2 * left < len(batch.labels):
        log.warning("A batch is left out, as only %d of its %d samples are as they were", left, len(batch.labels))
    return 2 * left >= len(batch.labels)


def _is_worth_a_noise(new: Sequence[Sample], earlier: Sequence[Sample]) -> bool:
    if not new:
        return False
    more, have = (np.sum([sample.class_counts > 0 for sample in some], axis=0) for some in (new, earlier))
    for_one_class = (more >= np.maximum(_FEWEST_OF_ONE_CLASS, _LEAST_GROWTH * have)).any()
    return bool(for_one_class or more.mean() >= max(_FEWEST_A_CLASS, _LEAST_GROWTH * have.mean()))


def _why_nothing_is_left(budget: Budget, plan: Plan, features: str, samples: Sequence[Sample]) -> str:
    privacy, cost = plan.config.privacy, costs.of_sample(plan.config.privacy)
    batch = next((each for each in reversed(budget.releases) if each.purpose.kind in (BATCH, MASKED_BATCH)), None)
    if batch is None:
        cause, cure = "on other releases", "Add labelled samples"
    elif batch.purpose.kind == MASKED_BATCH:
        cause, cure = "on the masked sum of another run", "Resume that run"
    elif privacy.secure_aggregation:
        cause, cure = "on batches for runs without masks", "Ask the coordinator for a run without masks"
    elif batch.purpose.features != features:
        cause = "on other features than this run's"
        cure = "Ask the coordinator for the earlier model, image size and bands, whose batches are sent again for free"
    elif batch.cost > costs.BATCH * cost:
        cause, cure = "on batches with less noise than this run asks for", "Ask the coordinator for the earlier epsilon"
    else:
        cause, cure = (
            "with other labels or lists in data.aliases, or as parts of other samples",
            "Restore them as they were",
        )
    needed = gaussian.epsilon_of(float(budget.spent(samples).max()) + cost, DELTA)
    return (
        f"This station's samples have spent their privacy budget {cause}. {cure}, or let them spend again with "
        f"--max-epsilon {np.ceil(10 * needed) / 10:g}."
    )
