"""Study folders whose cells have made-up results, so that reports can be tested without training."""

from fedrs.bench import outline, results, study
from fedrs.bench.report import findings


def result(scores, **summary):
    """`scores` are those of rounds 1, 2 and so on."""
    usual = {
        "task": "classify",
        "outcome": "finished",
        "accuracy": scores[-1],
        "best_accuracy": max(scores),
        "bytes": {"up": 1_000_000, "down": 2_000_000},
        "classes": ["a", "b", "c"],
        "images": None,
    }
    return {"summary": usual | summary, "curve": list(enumerate(scores, 1)), "scene_bytes": {}}


def write(folder, text, result_of, data="sample", assignments=()):
    """`result_of(cell)` gives None for a cell that has not ended. Return the outline."""
    folder.mkdir(exist_ok=True)
    (folder / "study.toml").write_text(text, encoding="utf-8")
    outlined = outline.of(study.load(str(folder / "study.toml"), data, assignments))
    outline.write(folder, outlined)
    for cell in outlined.cells:
        if found := result_of(cell):
            results.store(folder / outline.CELLS / cell.key, found)
    return outlined


def found(folder, text, result_of=lambda cell: result([0.2, 0.4]), **options):
    return findings.of_study(folder, write(folder, text, result_of, **options))
