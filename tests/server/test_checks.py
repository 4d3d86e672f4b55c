"""The checks of single answers, on a model of three weights and three normalisation layers."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from fedrs_common import tasks
from fedrs_common.algorithms.base import Algorithm, Summand
from fedrs_common.config import parse
from fedrs_common.config.layers import combined
from fedrs_common.errors import ImpossibleError
from fedrs_common.models.blueprint import Blueprint
from fedrs_common.protocol import layouts
from fedrs_common.protocol.encodings import Encodings
from fedrs_common.protocol.plan import Plan
from fedrs_common.tensors import Tensors
from fedrs_common.wire import chunks
from fedrs_common.wire.spool import Spool
from fedrs_proto.v1.coordinator_pb2 import PHASE_TRAIN
from fedrs_proto.v1.tensors_pb2 import Chunk
from fedrs_server.aggregation import bounds
from fedrs_server.aggregation.checks import CheckedAnswers
from fedrs_server.aggregation.extremes import Extremes
from fedrs_server.fleet import Answers
from fedrs_server.store.checkpoints import Checkpoint
from fedrs_server.store.progress import Profile, Progress

WEIGHTS = Tensors(w=np.ones(3, np.float32))


def buffers(*variances):
    return Tensors({f"norm{layer}.running_var": np.full(2, v, np.float32) for layer, v in enumerate(variances)})


def change(length):
    return Tensors(w=np.float32([length, 0, 0]))


class TwoChanges(Algorithm):
    def contribute(self, state, memory, site):
        delta = site.fit(state.weights).delta
        return Summand({"delta": delta * site.size, "more": delta}, {"n": site.size, "images": 1})

    def weight(self, sent):
        return {"delta": sent.counts["n"], "more": 1}

    def update(self, state, total):
        return state


def encodings_of(*settings, algorithm=None):
    config = parse(combined(assignments=["data.classes=['a', 'b']", *settings]))
    blueprint = Blueprint(name="cnn", classes=("a", "b"), image_size=16)
    plan = Plan(run_id="0", config=config, blueprint=blueprint, width=1)
    algorithm = algorithm or config.make_algorithm()
    return Encodings(config, algorithm, layouts.Layouts.of(plan, algorithm, WEIGHTS, buffers(1, 1, 1)))


def refusals(folder, encodings, updates, declared=()):
    """Why each was refused, and how many were decoded to find that out."""
    spools, decoded = {station: Spool(folder / str(station), Chunk) for station in range(len(updates))}, []
    for spool, update in zip(spools.values(), updates, strict=True):
        spool.extend(chunks.encode(update, compress=False))

    def decode(spool):
        decoded.append(spool)
        return chunks.decode(spool.read(), encodings.answer(PHASE_TRAIN).layout)

    start = Checkpoint(encodings.algorithm.start(WEIGHTS, len(updates)), buffers(1, 1, 1), Progress())
    answers = CheckedAnswers(Answers(spools), decode, encodings, PHASE_TRAIN, dict.fromkeys(spools, 1), declared, start)
    list(answers)
    answers.refuse_extremes()
    assert len(decoded) == len(updates)
    return {station: why.detail for station, why in answers.absent.items()}


def averaged(images=10, variances=(2, 2, 2)):
    return layouts.update(Summand({"delta": change(images)}, {"images": images}), buffers(*variances), 1.0, images)


@pytest.mark.parametrize(
    ("variances", "why"),
    [
        ((2, -1e-3, 2), "its buffer 'norm1.running_var' holds a negative variance"),
        ((200, 200, 200), "its buffers are 100 times as large as the cohort's, in most layers"),
        ((2, 2, 2e9), "its buffers of 'norm2' are 1e+09 times as large as the cohort's"),
        ((500, 3, 2), None),  # Another sensor.
    ],
)
def test_buffers_are_bounded(tmp_path, variances, why):
    found = refusals(tmp_path, encodings_of(), [averaged(), averaged(variances=variances), averaged()])
    assert found == ({1: why} if why else {})


def test_a_station_of_few_steps_may_stay_near_the_models_buffers(tmp_path):
    far = averaged(variances=(0.001,) * 3)
    assert not refusals(tmp_path, encodings_of(), [far, far, averaged(variances=(0.9,) * 3)])


def test_an_update_may_be_of_the_images_that_were_declared_before_or_after_it(tmp_path):
    declared = [dict.fromkeys(range(3), Profile(train_images=images)) for images in (10, 12)]
    found = refusals(tmp_path, encodings_of(), [averaged(10), averaged(11), averaged(12)], declared)
    assert found == {1: "its update counts 11 images, and it declared 12"}


def of_two_changes(n=10, more=1.0, images=1, delta=1.0, bounded=None):
    summand = Summand({"delta": change(n * delta), "more": change(more)}, {"n": n, "images": images})
    return layouts.update(summand, buffers(1, 1, 1), 1.0, n, bounded)


def test_a_plug_in_is_held_to_its_declared_images_and_to_its_cohort(tmp_path):
    updates = [of_two_changes(), of_two_changes(images=7), of_two_changes(n=20), of_two_changes(more=100)]
    declared = [dict.fromkeys(range(4), Profile(train_images=10))]
    assert refusals(tmp_path, encodings_of(algorithm=TwoChanges()), updates, declared) == {
        2: "its loss counts 20 images, and it declared 10",
        3: "its change 'more' is 100 times as large as the cohort's",
    }


class Undeclared(Algorithm):
    def contribute(self, state, memory, site):
        change = site.fit(state.weights).delta * site.size
        return Summand({"delta": change, "more": change}, {"n": site.size, "images": 1})

    update = TwoChanges.update


def test_a_large_station_is_no_extreme_where_the_weights_are_unclear(tmp_path):
    updates = [of_two_changes(n=n, more=n, delta=n) for n in (2, 2, 20_000)]
    assert not refusals(tmp_path, encodings_of(algorithm=Undeclared()), updates)


class Remembering(TwoChanges):
    def remember(self, state, memory, sent):
        return {"more": sent.changes["more"]}


def test_a_newcomer_may_send_a_whole_control_where_the_others_have_little_to_add(tmp_path):
    settings = ("training.lr=0.1", "training.epochs=1")  # One step, so that a change of 1 is a gradient of 10.
    updates = [of_two_changes(more=length) for length in (0.01, 0.01, 0.01, 10, 1000)]
    assert list(refusals(tmp_path, encodings_of(*settings, algorithm=Remembering()), updates)) == [4]


def test_a_count_within_the_stations_images_passes_however_small_the_others_are(tmp_path):
    updates = [of_two_changes(n=5000, images=count) for count in (1, 1, 1, 5000, 10**6)]
    declared = [dict.fromkeys(range(5), Profile(train_images=5000))]
    assert list(refusals(tmp_path, encodings_of(algorithm=TwoChanges()), updates, declared)) == [4]


@pytest.mark.parametrize(("usual", "far", "is_refused"), [(1, 900, False), (1, 1e6, True), (1e-6, 1, False)])
def test_a_change_is_refused_if_it_dwarfs_both_the_cohorts_and_the_weights(tmp_path, usual, far, is_refused):
    updates = [of_two_changes(delta=length) for length in (usual, far, usual)]
    found = refusals(tmp_path, encodings_of(algorithm=TwoChanges()), updates)
    assert found == ({1: "its change 'delta' is 1e+06 times as large as the cohort's"} if is_refused else {})


def test_a_station_with_whole_masks_is_no_extreme_among_those_with_labelled_points():
    extremes = Extremes(encodings_of("training.algorithm=fed3r", "model.frozen=true"))
    for station, (pixels, gram) in enumerate([(10, 50), (10, 50), (10, 50), (500_000, 2.5e6), (10, 2.5e6)]):
        extremes.note(station, {"statistic/gram": np.array([gram])}, Profile(train_images=10, class_counts=(pixels, 0)))
    assert list(extremes.found()) == [4]


def test_a_plug_ins_change_is_bounded_by_its_own_weight():
    shortened = partial(bounds.shortened, encodings=encodings_of("training.max_update_norm=2", algorithm=TwoChanges()))
    assert shortened(of_two_changes(bounded=False))["change/delta/w"][0] == 10
    long = shortened(of_two_changes(delta=50, images=1000, bounded=False))
    assert (long["change/delta/w"][0], long["metric/bounded"]) == (pytest.approx(20.2), 1)


def test_a_change_for_each_step_is_bounded_for_all_its_steps():
    settings = ("algorithm=fednova", "max_update_norm=2", "epochs=4", "momentum=0")
    summand = Summand({"per_step": change(1000)}, {"images": 10}, {"steps": 40})
    update = bounds.shortened(
        layouts.update(summand, {}, 1, 10, False), encodings_of(*(f"training.{s}" for s in settings))
    )
    assert update["change/per_step/w"][0] == pytest.approx(1.01 * 2 * 10 / 4)


def test_a_private_update_is_held_to_the_clip():
    encodings = encodings_of("training.algorithm=feddp", "privacy.clip=2", "data.test_path=t")
    assert bounds.shortened(Summand({"delta": change(9)}).to_arrays(), encodings)["change/delta/w"][0] < 2.01


def labelled(name):
    """A task with features and labels of 30 images."""
    task, rng = tasks.create("ab", name, 16), np.random.default_rng(0)
    labels = rng.integers(2, size=task.blank_labels(30).shape).astype(task.blank_labels(1).dtype)
    return task, rng.normal(3, 1, (30, *((2, 2) if task.per_pixel else ()), 200)), labels


@pytest.mark.parametrize("name", ["classify", "multilabel", "segment"])
@pytest.mark.parametrize("rounded", ["false", "true"])
def test_true_statistics_of_every_task_pass_and_false_ones_do_not(name, rounded):
    task, features, labels = labelled(name)
    settings = ("training.algorithm=fed3r", "model.frozen=true", f"algorithm.rounded={rounded}")
    fed3r, site = encodings_of(*settings).algorithm, layouts.BlankSite(task.class_counts(labels), 200, task)
    site.features = lambda: [(features, labels)]
    sent = fed3r.unpack(fed3r.pack(fed3r.contribute(None, {}, site), Summand()))
    sender = replace(encodings_of().checks, task=task).sender(30, site.class_counts)
    fed3r.require_possible(sent, sender)
    for false in ({"gram": sent.statistics["gram"] * 0.99}, {key: 1000 * a for key, a in sent.statistics.items()}):
        with pytest.raises(ImpossibleError):
            fed3r.require_possible(Summand(statistics={**sent.statistics, **false}), sender)


@pytest.mark.parametrize(
    ("name", "key"), [("classify", "confusion"), ("multilabel", "histograms"), ("segment", "confusion")]
)
def test_no_task_takes_a_score_of_more_than_its_station_holds(name, key):
    task, _, labels = labelled(name)
    checks, counts = replace(encodings_of().checks, task=task), task.no_counts()
    task.count(counts, np.random.default_rng(1).normal(size=(30, 2, *labels.shape[1:][: 2 * task.per_pixel])), labels)
    checks.check_scores(layouts.scores(counts, 1.0), 30)
    counts[key].flat[0] += 1
    with pytest.raises(ImpossibleError, match="its score is over"):
        checks.check_scores(layouts.scores(counts, 1.0), 30)
