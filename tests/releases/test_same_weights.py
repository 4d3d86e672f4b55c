"""Where nothing was corrected, a new run gives the weights that release 1 gives, bit for bit."""

import json

import fedrs
from fedrs_common import algorithms

SMALL = {"data": {"path": "sample", "image_size": 16, "limit_per_class": 5}, "compression": {"codec": "quantized"}}
SMALL["stations"] = {"count": 5, "per_round": 4, "drop": 1, "partition": "dirichlet"}
SIMULATE_ALL = """
import json, sys, fedrs
print(json.dumps([fedrs.simulate(config, threads=1).summary["weights_sha256"] for config in json.loads(sys.argv[1])]))
"""


def config_of(name, masked):
    config = SMALL | {"training": {"algorithm": name, "rounds": 3, "epochs": 1}}
    config["privacy"] = {"secure_aggregation": masked}
    if name == "fed3r":  # Its tuning and its cohorts under masks were corrected.
        config |= {"model": {"frozen": True}, "algorithm": {"ridge": 1.0}, "stations": {"count": 5}}
    return config


def test_every_algorithm_plain_and_masked(release_1, tmp_path):
    names = [name for name in algorithms.BUILT_IN if name not in ("feddp", "fedper", "fedbn")]  # Secret, and new.
    cases = [(name, masked) for name in names for masked in (False, True)]
    cases.remove(("feddisco", True))  # Its weights are bounded under masks.
    cases += [(name, False) for name in algorithms.BASELINES]
    old = release_1("-c", SIMULATE_ALL, json.dumps([config_of(*case) for case in cases]), cwd=tmp_path)
    today = {}
    for case in cases:
        config = config_of(*case)
        config["training"]["max_grad_norm"] = 0.0
        today[case] = fedrs.simulate(config, threads=1).summary["weights_sha256"]
    assert today == dict(zip(cases, json.loads(old.ends().splitlines()[-1]), strict=True))
