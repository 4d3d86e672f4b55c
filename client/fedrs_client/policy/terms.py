"""The terms on which a station takes part. It holds every plan to them before it says anything of its images."""

import math
from dataclasses import dataclass

from fedrs_common import plugins
from fedrs_common.config import Config, own_code
from fedrs_common.config.sections import DELTA, EPSILON
from fedrs_common.credentials.kits import Policy
from fedrs_common.errors import InputError
from fedrs_common.privacy import costs, gaussian


class RefusedPlanError(InputError):
    """A plan goes past the terms. The message follows from those two alone, so the coordinator may be told it."""


@dataclass(frozen=True)
class Terms:
    """What the station's kit insists on, with what its operator has said laid over that."""

    policy: Policy
    has_own_images: bool = False
    allow_plain_updates: bool = False
    max_epsilon: float | None = None

    def limit(self, config: Config) -> float:
        """Return the cost that no sample may pass. Dealt images are not the station's to guard."""
        if self.has_own_images or self.max_epsilon:
            return gaussian.cost_of(self.max_epsilon or EPSILON, DELTA)
        return costs.of_sample(config.privacy)

    def require(self, config: Config) -> None:
        """Raise RefusedPlanError if a run's settings would let out more than the station allows."""
        _require_named_code(config)
        self._require_masks(config)
        if config.noised:
            self._require_epsilon(config)
        elif not config.make_algorithm().closed_form:
            self._require_guarded_updates(config)
        else:
            self._require_agreement_on_exact(config)

    def _require_masks(self, config: Config) -> None:
        if self.policy.require_secure_aggregation and not config.privacy.secure_aggregation:
            raise RefusedPlanError(
                "This station requires secure aggregation, and the run does not use it. Turn it on at the coordinator, "
                "or accept that with --allow-plain-aggregation."
            )
        if config.privacy.secure_aggregation and config.stations.cohort < self.policy.min_cohort:
            raise RefusedPlanError(
                f"This station enters no sum of fewer than {self.policy.min_cohort} stations, and the run's cohorts "
                f"have {config.stations.cohort}. Raise stations.per_round at the coordinator, or lower --min-cohort."
            )

    def _require_epsilon(self, config: Config) -> None:
        privacy, allowed = config.privacy, self.max_epsilon or EPSILON
        if (cost := costs.of_sample(privacy)) <= self.limit(config):
            return
        asked, needed, keys = f"epsilon {privacy.epsilon:g}", privacy.epsilon, "privacy.epsilon"
        if privacy.delta_or_default != DELTA:
            needed, keys = math.ceil(100 * gaussian.epsilon_of(cost, DELTA)) / 100, f"{keys} or privacy.delta"
            asked += f" at delta {privacy.delta:g}, which is {needed:g} at delta {DELTA:g}"
        raise RefusedPlanError(
            f"The run asks each sample for {asked}, and this station allows {allowed:g}. Lower {keys} at the "
            f"coordinator, or start this station with --max-epsilon {needed:g}."
        )

    def _require_agreement_on_exact(self, config: Config) -> None:
        lacking = {
            "set privacy.exact = true at the coordinator": self.has_own_images and not config.privacy.exact,
            "start this station with --allow-exact": self.has_own_images and not self.policy.allow_exact,
            "leave out --max-epsilon": bool(self.max_epsilon),
        }
        if not (steps := [step for step, is_lacking in lacking.items() if is_lacking]):
            return
        epsilon = self.max_epsilon or EPSILON
        noise = ["remove privacy.exact"] * config.privacy.exact
        if config.data.path or epsilon < EPSILON or not noise:  # With a data server, noise is not the default.
            noise.append(f"set privacy.epsilon = {epsilon:g}")
        raise RefusedPlanError(
            "The run asks for exact statistics, which show which samples this station holds. To send them, "
            f"{' and '.join(steps)}. For statistics with noise, have the coordinator {', '.join(noise)} and begin a "
            "new run."
        )

    def _require_guarded_updates(self, config: Config) -> None:
        privacy = config.privacy
        if self.has_own_images and not (privacy.secure_aggregation or self.allow_plain_updates):
            raise RefusedPlanError(
                "The run would see each update that this station trains on its own images. Set "
                "privacy.secure_aggregation = true at the coordinator, or accept that with --allow-plain-aggregation."
            )
        if self.max_epsilon and not (privacy.epsilon and privacy.epsilon <= self.max_epsilon):
            raise RefusedPlanError(
                f"The run trains with {f'epsilon {privacy.epsilon:g}' if privacy.epsilon else 'no bound on epsilon'}, "
                f"and this station allows {self.max_epsilon:g}. Set privacy.epsilon at the coordinator to at most "
                "that, or leave out --max-epsilon."
            )
        if self.max_epsilon and privacy.delta_or_default > DELTA:
            raise RefusedPlanError(
                f"The run trains with delta {privacy.delta:g}, and this station's --max-epsilon is at delta {DELTA:g}. "
                "Lower privacy.delta at the coordinator, or leave out --max-epsilon."
            )


def _require_named_code(config: Config) -> None:
    try:
        for noun, name in own_code.for_stations(config).items():
            plugins.require_given(noun, name)
    except InputError as error:
        raise RefusedPlanError(str(error)) from None
