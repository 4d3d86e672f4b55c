"""The terms on which a station takes part. It holds every plan to them before it says anything of its images."""

from dataclasses import dataclass

from fedrs_common.config import Config
from fedrs_common.config.sections import DELTA, EPSILON
from fedrs_common.credentials.kits import Policy
from fedrs_common.errors import InputError
from fedrs_common.privacy import costs, gaussian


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
        """Raise InputError if a run's settings would let out more than the station allows."""
        self._require_masks(config)
        if config.noised:
            self._require_epsilon(config)
        elif not config.make_algorithm().closed_form:
            self._require_guarded_updates(config)
        elif self.has_own_images or self.max_epsilon:
            self._require_agreement_on_exact(config)

    def _require_masks(self, config: Config) -> None:
        if self.policy.require_secure_aggregation and not config.privacy.secure_aggregation:
            raise InputError(
                "This station requires secure aggregation, and the run does not use it. Turn it on at the coordinator, "
                "or accept that with --allow-plain-aggregation."
            )
        if config.privacy.secure_aggregation and config.stations.cohort < self.policy.min_cohort:
            raise InputError(
                f"This station enters no sum of fewer than {self.policy.min_cohort} stations, and the run's cohorts "
                f"have {config.stations.cohort}. Raise stations.per_round at the coordinator, or lower --min-cohort."
            )

    def _require_epsilon(self, config: Config) -> None:
        if (cost := costs.of_sample(config.privacy)) > self.limit(config):
            asked = gaussian.epsilon_of(cost, DELTA)
            raise InputError(
                f"The run asks each sample for epsilon {asked:.3g} at delta {DELTA:g}, and this station allows "
                f"{self.max_epsilon or EPSILON:g}. Lower privacy.epsilon at the coordinator, or raise --max-epsilon."
            )

    def _require_agreement_on_exact(self, config: Config) -> None:
        if config.privacy.exact and self.policy.allow_exact and not self.max_epsilon:
            return
        lacking = {
            "set privacy.exact = true at the coordinator": not config.privacy.exact,
            "start this station with --allow-exact": not self.policy.allow_exact,
            "leave out --max-epsilon": bool(self.max_epsilon),
        }
        noise = "remove privacy.exact" if config.privacy.exact else f"set privacy.epsilon = {EPSILON:g}"
        raise InputError(
            "The run asks for exact statistics, which show which samples this station holds. To send them, "
            f"{' and '.join(step for step, is_lacking in lacking.items() if is_lacking)}. For statistics with noise, "
            f"have the coordinator {noise} and begin a new run."
        )

    def _require_guarded_updates(self, config: Config) -> None:
        privacy = config.privacy
        if self.has_own_images and not (privacy.secure_aggregation or self.allow_plain_updates):
            raise InputError(
                "The run would see each update that this station trains on its own images. Set "
                "privacy.secure_aggregation = true at the coordinator, or accept that with --allow-plain-aggregation."
            )
        if self.max_epsilon and not (privacy.epsilon and privacy.epsilon <= self.max_epsilon):
            raise InputError(
                f"The run trains with {f'epsilon {privacy.epsilon:g}' if privacy.epsilon else 'no bound on epsilon'}, "
                f"and this station allows {self.max_epsilon:g}. Set privacy.epsilon at the coordinator to at most "
                "that, or leave out --max-epsilon."
            )
