"""Which plans a station's terms refuse, and that each refusal names a cure that works."""

import re

import pytest
from click.testing import CliRunner

from fedrs_client import cli
from fedrs_client.policy.terms import RefusedPlanError, Terms
from fedrs_common.credentials.kits import Policy
from fedrs_common.dataset.resolve import assemble

OWN = "data.classes=['a', 'b']"
AT_8 = (OWN, "privacy.epsilon=8")
DEALT = "data.path=sample"
TRAINED = "training.algorithm=fedavg"
PLAIN = "privacy.secure_aggregation=false"
PRIVATE = (TRAINED, "data.test_path=test")


def config(*settings):
    return assemble(assignments=["stations.count=3", "data.image_size=32", *settings])


def terms(*, own=True, exact=False, plain=False, max_epsilon=None):
    return Terms(Policy(allow_exact=exact), own, plain, max_epsilon)


def refusal(station, *settings):
    """Return the message, or None if the plan is accepted."""
    try:
        station.require(config(*settings))
    except RefusedPlanError as error:
        return str(error)
    return None


@pytest.mark.parametrize(
    "settings", [(OWN,), (OWN, TRAINED), (OWN, "privacy.epsilon=1"), (*AT_8, "privacy.delta=1e-9")]
)
def test_the_defaults_and_anything_stricter_are_accepted(settings):
    assert refusal(terms(), *settings) is None


@pytest.mark.parametrize("key", ["epsilon=8.001", "epsilon=100", "delta=0.001", "delta=0.0000101"])
def test_a_plan_past_the_limit_is_refused_with_a_limit_that_would_take_it(key):
    said = refusal(terms(), *AT_8, f"privacy.{key}")
    assert "this station allows 8." in said
    assert f"privacy.{key.partition('=')[0]}" in said
    needed = float(re.search(r"--max-epsilon (\S+)\.$", said)[1])
    assert refusal(terms(max_epsilon=needed), *AT_8, f"privacy.{key}") is None


def test_a_larger_delta_is_made_up_for_by_a_smaller_epsilon():
    assert refusal(terms(), OWN, "privacy.epsilon=4", "privacy.delta=0.001") is None


@pytest.mark.parametrize("value", ["0", "-1", "nan", "inf", "-inf", "1e9", "eight"])
def test_a_limit_that_is_not_positive_and_finite_is_refused_before_anything_is_read(value):
    result = CliRunner().invoke(cli.main, ["--id=0", f"--max-epsilon={value}"])
    assert result.exit_code == 2
    assert "Invalid value for '--max-epsilon'" in result.output


@pytest.mark.parametrize("coordinator", [False, True])
@pytest.mark.parametrize("station", [False, True])
def test_exact_statistics_of_own_images_need_both_sides_and_the_message_names_what_lacks(coordinator, station):
    said = refusal(terms(exact=station), DEALT, f"privacy.exact={str(coordinator).lower()}") or ""
    assert ("set privacy.exact = true" in said, "--allow-exact" in said) == (not coordinator, not station)
    assert bool(said) != (coordinator and station)


@pytest.mark.parametrize(
    ("images", "max_epsilon", "way"),
    [
        (OWN, None, "remove privacy.exact and begin"),
        (OWN, 2, "remove privacy.exact, set privacy.epsilon = 2 and begin"),
        (DEALT, None, "remove privacy.exact, set privacy.epsilon = 8 and begin"),
    ],
)
def test_the_way_from_exact_statistics_to_noise_leads_to_a_plan_that_is_accepted(images, max_epsilon, way):
    station = terms(max_epsilon=max_epsilon)
    assert way in refusal(station, images, "privacy.exact=true")
    keys = [f"privacy.epsilon={epsilon}" for epsilon in re.findall(r"epsilon = (\d+)", way)]
    assert refusal(station, images, *keys) is None


@pytest.mark.parametrize("settings", [(), (TRAINED,), ("privacy.epsilon=100",)])
def test_dealt_images_are_not_guarded_unless_the_operator_sets_a_limit(settings):
    assert refusal(terms(own=False), DEALT, *settings) is None
    said = refusal(terms(own=False, max_epsilon=8), DEALT, *settings)
    assert "--max-epsilon" in said
    assert "--allow-exact" not in said


def test_plain_updates_of_own_images_need_their_own_flag():
    assert "--allow-plain-aggregation" in refusal(terms(exact=True), OWN, TRAINED, PLAIN)
    assert refusal(terms(plain=True), OWN, TRAINED, PLAIN) is None
    assert "--allow-exact" in refusal(terms(plain=True), OWN, "privacy.exact=true")


def test_a_limit_holds_for_trained_rounds_too():
    station = terms(max_epsilon=4)
    assert refusal(station, OWN, *PRIVATE, "privacy.epsilon=4") is None
    assert "no bound on epsilon" in refusal(station, OWN, TRAINED)
    assert "epsilon 5" in refusal(station, OWN, *PRIVATE, "privacy.epsilon=5")
    assert "Lower privacy.delta" in refusal(station, OWN, *PRIVATE, "privacy.epsilon=4", "privacy.delta=0.5")
