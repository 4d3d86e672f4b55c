"""DP-FedAvg. McMahan et al., "Learning Differentially Private Recurrent Language Models", 2018."""

from fedrs_common.algorithms.base import Algorithm, Memory, Site, State, Summand


class FedDP(Algorithm):
    """Divide the sum by the expected size of a cohort, since the true size is a secret.

    Clipping, noise and accounting are a stage of their own, which the keys of [privacy] set.
    """

    def contribute(self, state: State, memory: Memory, site: Site) -> Summand:
        return Summand(changes={"delta": site.fit(state.weights).delta})

    def update(self, state: State, total: Summand) -> State:
        return state.moved(total.changes["delta"] / total.counts["expected"])
