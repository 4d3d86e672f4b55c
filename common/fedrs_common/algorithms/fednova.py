"""FedNova. Wang et al., "Tackling the Objective Inconsistency Problem", 2020."""

from fedrs_common.algorithms.base import Algorithm, Memory, Site, State, Summand


class FedNova(Algorithm):
    """Average each station's change per step, so that one which takes more steps does not pull harder."""

    counts_steps = True

    def contribute(self, state: State, memory: Memory, site: Site) -> Summand:
        delta, steps = site.fit(state.weights)
        return Summand(
            changes={"per_step": delta * (site.size / steps)},
            counts={"images": site.size},
            statistics={"steps": site.size * steps},
        )

    def update(self, state: State, total: Summand) -> State:
        images = total.counts["images"]
        mean_steps = float(total.statistics["steps"]) / images
        return state.moved(mean_steps * total.changes["per_step"] / images)
