import csv
import io

import pytest

from fedrs.bench.report import latex, markdown, spreadsheet
from tests.support.studies import found, result

FEDRS = 'preset = "fedrs-bench"\n[[grid]]\nname = "a"\n'


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """The folders of FedRS, and no images."""
    root = tmp_path_factory.mktemp("fedrs")
    for folder in ("val_imbalanced", *(f"NIID-{split}/client_{n}" for split in (1, 2) for n in range(135))):
        (root / folder).mkdir(parents=True)
    return str(root)


def with_classes(count, **summary):
    return lambda cell: result([0.6, 0.5], classes=list(map(str, range(count))), **summary)


def quoted(findings):
    rows = csv.DictReader(io.StringIO(spreadsheet.text(findings)))
    return [(row["paper"], row["paper_measure"], row["paper_differs"]) for row in rows]


def test_the_papers_best_follows_our_best_and_is_unmarked_under_its_own_protocol(tmp_path, dataset):
    text = FEDRS + 'vary.training.algorithm = ["feddyn", "fedadam"]\nsettings.compression.codec = "none"'
    written = markdown.text(found(tmp_path, text, with_classes(15), data=dataset), "curves.png")
    assert "| Final accuracy, % | Best of rounds, % | Paper's best, % |" in written
    assert "| feddyn | 50.0 | 60.0 | 55.95 | 3.0 |\n| fedadam | 50.0 | 60.0 |  | 3.0 |" in written
    assert "Zhao et al. 2025, Table 3 (FedRS)" in written


@pytest.mark.parametrize(
    ("settings", "classes", "figure"),
    [
        ([], 15, "0.5494"),
        (["data.split=NIID-2"], 15, "0.5570"),
        (["data.split=NIID-2"], 5, "0.7522"),
        (["model.name=resnet18", "training.algorithm=scaffold"], 15, "0.6876"),
        (["model.name=resnet50", "model.pretrained=true", "model.frozen=true"], 15, "0.7204"),
        (["model.name=resnet50"], 15, ""),
    ],
)
def test_the_figure_is_that_of_the_rows_model_split_and_dataset(tmp_path, dataset, settings, classes, figure):
    ((paper, _, differs),) = quoted(found(tmp_path, FEDRS, with_classes(classes), data=dataset, assignments=settings))
    assert (paper, differs) == (figure, "")


@pytest.mark.parametrize(
    ("setting", "difference"),
    [
        ("training.rounds=50", "training.rounds = 50 (paper: 500)"),
        ("training.evaluate_every=5", "training.evaluate_every = 5 (paper: 1)"),
        ("training.augment=true", "training.augment = true (paper: false)"),
        ("algorithm.mu=1.0", "algorithm.mu = 1.0 (paper: 0.01)"),
        ("data.limit_per_class=9", "data.limit_per_class = 9 (paper: unset)"),
        ("compression.codec=quantized", "compression.codec = quantized (paper: lossless)"),
    ],
)
def test_any_departure_from_the_protocol_is_named(tmp_path, dataset, setting, difference):
    settings = ["training.algorithm=fedprox", setting]
    findings = found(tmp_path, FEDRS, with_classes(15), data=dataset, assignments=settings)
    assert quoted(findings) == [("0.5448", "best_of_rounds", difference)]


def test_letters_lead_to_notes_on_the_data_and_the_protocol(tmp_path):
    text = FEDRS + "settings = { stations.count = 47, data.image_size = 32 }\nvary.training.epochs = [3, 1]"
    findings = found(tmp_path, text, with_classes(13))
    written = markdown.text(findings, "curves.png")
    assert "| 3 | 50.0 | 60.0 | 54.94 (a,b) | 3.0 |\n| 1 | 50.0 | 60.0 | 54.94 (a,b,c) | 3.0 |" in written
    assert "(a) Other data: 13 classes (FedRS: 15), 47 stations (FedRS: 135)." in written
    assert "(b) Other protocol: data.image_size = 32 (paper: 64), stations.count = 47 (paper: 135)." in written
    assert "(c) Other protocol: training.epochs = 1 (paper: 3)." in written
    assert r"54.94\textsuperscript{a,b,c}" in latex.text(findings)


def test_masked_patches_are_compared_by_final_accuracy_and_jpeg_is_a_departure(tmp_path):
    text = 'preset = "masked-mae"\n[[grid]]\nname = "a"\nvary.patches.mask_ratio = [0.0, 0.6, 0.9]'
    assert quoted(found(tmp_path, text, with_classes(45, images=31500))) == [
        ("0.4927", "accuracy", ""),
        ("0.7498", "accuracy", "patches.codec = jpeg (paper: lossless)"),
        ("", "", ""),
    ]


def test_a_bound_is_shown_as_one_and_what_the_paper_leaves_open_is_said(tmp_path):
    text = 'preset = "dropped-clients"\n[[grid]]\nname = "a"\nsettings.stations = { count = 20, drop = 0 }'
    written = markdown.text(found(tmp_path, text, assignments=["model.name=dinov2-small"]), "curves.png")
    assert "| ≥ 94.30 (a,b,c) |" in written
    assert "model.name = dinov2-small (paper: vit-base)" in written
    assert "the paper's is not known: training.rounds, training.epochs" in written


def test_a_study_of_no_papers_preset_quotes_nothing(tmp_path):
    assert "Paper" not in markdown.text(found(tmp_path, 'preset = "accurate"\n[[grid]]\nname = "a"'), "curves.png")
