"""FedNova. Wang et al., "Tackling the Objective Inconsistency Problem", 2020."""

from fedrs_common.algorithms.base import Algorithm, Memory, Sender, Site, State, Summand
from fedrs_common.errors import ImpossibleError


class FedNova(Algorithm):
    """Average each station's change per step, so that one which takes more steps does not pull harder."""

    counts_steps = True
    per_step = True

    def contribute(self, state: State, memory: Memory, site: Site) -> Summand:
        delta, steps = site.fit(state.weights)
        return Summand(
            changes={"per_step": delta * (site.size / steps)},
            counts={"images": site.size},
            statistics={"steps": site.size * steps},
        )

    def weight(self, sent: Summand) -> float:
        return sent.counts["images"]

    def require_possible(self, sent: Summand, sender: Sender) -> None:
        sender.require_images(sent.counts["images"])
        steps, (fewest, most) = float(sent.statistics["steps"]) / max(sent.counts["images"], 1), sender.steps
        if not 0.999 * fewest <= steps <= 1.001 * most:
            raise ImpossibleError(f"its update counts {steps:.4g} steps, and its images give {fewest:.4g}")

    def update(self, state: State, total: Summand) -> State:
        images = total.counts["images"]
        mean_steps = float(total.statistics["steps"]) / images
        return state.moved(mean_steps * total.changes["per_step"] / images)
