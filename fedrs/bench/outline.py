"""`study.json`: the cells that a study's folder is meant to hold, so that it can be reported with nothing else."""

from dataclasses import asdict, dataclass
from pathlib import Path

from fedrs.bench import papers
from fedrs.bench.papers import Quote
from fedrs.bench.study import Study
from fedrs.migrations import studies
from fedrs_common import storage

FORMAT = 2
FILE = "study.json"
CELLS = "cells"


@dataclass(frozen=True)
class Place:
    """Where a cell stands in its study: all that the tables need of it but its result."""

    key: str
    grid: str
    labels: dict[str, str]
    seed: int
    method: str
    quotes: tuple[Quote, ...] = ()


@dataclass(frozen=True)
class Outline:
    title: str
    cells: list[Place]


def of(study: Study) -> Outline:
    places = []
    for cell in study.cells:
        method, quotes = cell.config.training.algorithm, papers.quotes(study.preset, cell.config)
        places.append(Place(cell.key, cell.grid, cell.labels, cell.config.seed, method, quotes))
    return Outline(study.title, places)


def write(folder: Path, outline: Outline) -> None:
    storage.write_json(folder / FILE, FORMAT, asdict(outline))


def read(folder: Path) -> Outline:
    return studies.upgraded(storage.read_json(folder / FILE, FORMAT), folder).parsed(Outline)
