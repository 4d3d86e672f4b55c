"""DP-FedAvg. McMahan et al., "Learning Differentially Private Recurrent Language Models", 2018."""

from fedrs_common.algorithms.base import Algorithm, Memory, Site, State, Summand


class FedDP(Algorithm):
    """FedAvg, always under differential privacy. The true size of a cohort is a secret, so it divides by the expected.

    Clipping, noise and accounting are a stage of their own, which the keys of [privacy] set.
    """

    def contribute(self, state: State, memory: Memory, site: Site) -> Summand:
        return Summand(changes={"delta": site.fit(state.weights).delta})

    def update(self, state: State, total: Summand) -> State:
        return state.moved(total.changes["delta"] / total.counts["expected"])
