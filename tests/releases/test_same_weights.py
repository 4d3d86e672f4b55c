"""A new run that trains gives the weights that release 2 gives, bit for bit, unless its rule has been mended."""

import json

import fedrs
from fedrs_common import algorithms

SMALL = {"data": {"path": "sample", "image_size": 16, "limit_per_class": 5}, "compression": {"codec": "quantized"}}
SMALL["stations"] = {"count": 5, "per_round": 4, "drop": 1, "partition": "dirichlet"}
MENDED = ("scaffold", "feddyn", "feddc", "fednova")
SECRET_SOLVED_OR_NOT_FOR_A_CNN = ("feddp", "fed3r", "fedbn")
SIMULATE_ALL = """
import json, sys, fedrs
print(json.dumps([fedrs.simulate(config, threads=1).summary["weights_sha256"] for config in json.loads(sys.argv[1])]))
"""


def config_of(name, masked):
    config = SMALL | {"training": {"algorithm": name, "rounds": 3, "epochs": 1}}
    config["privacy"] = {"secure_aggregation": masked}
    return config


def test_every_algorithm_plain_and_masked(release, tmp_path):
    names = [name for name in algorithms.BUILT_IN if name not in (*MENDED, *SECRET_SOLVED_OR_NOT_FOR_A_CNN)]
    cases = [(name, masked) for name in names for masked in (False, True)]
    cases += [(name, False) for name in algorithms.BASELINES]
    old = release(2, "-c", SIMULATE_ALL, json.dumps([config_of(*case) for case in cases]), cwd=tmp_path)
    today = {case: fedrs.simulate(config_of(*case), threads=1).summary["weights_sha256"] for case in cases}
    assert today == dict(zip(cases, json.loads(old.ends().splitlines()[-1]), strict=True))
