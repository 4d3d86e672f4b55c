"""Scoring a model on the coordinator's own images: one test set, or those of FedRS by source."""

import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TypeAlias

from fedrs_common.config import Config
from fedrs_common.dataset import sources, test_sets
from fedrs_common.errors import InputError
from fedrs_common.imagery import shares
from fedrs_common.imagery.labels.items import Item
from fedrs_common.imagery.partition import Share
from fedrs_common.imagery.patches import SceneCodec
from fedrs_common.protocol import layouts
from fedrs_common.protocol.plan import Plan
from fedrs_common.tensors import Array, Arrays, Tensors, prefixed, summed
from fedrs_common.training import examples, incremental
from fedrs_common.training.examples import Encode, Examples
from fedrs_common.training.learner import Learner

BY_SET = "set"

Group: TypeAlias = tuple[str | None, str]
"""A test set's name, if it has one, and a source."""


class TestSets:
    def __init__(
        self,
        config: Config,
        plan: Plan,
        learner: Learner,
        encode: Encode | None,
        cache: Path,
        given: Sequence[Item] = (),
    ) -> None:
        self._learner = learner
        self._groups: dict[Group, Examples] = {}
        sets, used = test_sets.located(config), set()
        for name, path in sets:
            by_source = defaultdict[str, list[Item]](list)
            for item in given or test_sets.images(config, path):
                by_source[sources.of_image(Path(item.name).name) if name else sources.UNKNOWN].append(item)
            for source, items in sorted(by_source.items()):
                share, group = Share(held_out=items), cache / f"{name}-{source}"
                folder = group / examples.cache_key(shares.fingerprint(share, config), plan)
                views = partial(SceneCodec.of(config).views, share, config.classes)
                images = incremental.Images(len(share), views, shares.files(share, config))
                self._groups[name, source] = incremental.obtain(folder, plan, images, encode).held_out
                used.add(group)
        for unused in set(cache.iterdir()) - used:
            shutil.rmtree(unused)
        self._main, path = sets[0]
        self.images = sum(len(group) for (name, _), group in self._groups.items() if name == self._main)
        if not self.images:
            raise InputError(f"None of the images in {path} can be read. The log names each and says why.")

    @property
    def sizes(self) -> dict[Group, int]:
        return {key: len(group) for key, group in self._groups.items()}

    def score(self, model: Arrays, rows: Mapping[Group, Array] | None = None) -> Tensors:
        """As a station's scores, with the counts of each source of each named set. `rows` chooses from each group."""
        scored = {
            key: self._learner.score(group, model, rows=rows[key] if rows else None)
            for key, group in self._groups.items()
        }
        total = summed(layouts.scores(*score) for (name, _), score in scored.items() if name == self._main)
        for (name, source), (counts, _) in scored.items():
            if name:
                total.update(prefixed(f"{BY_SET}/{name}/{source}", counts))
        return total
