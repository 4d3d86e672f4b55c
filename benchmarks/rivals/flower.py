"""Flower's side of the speed benchmark: its fastest path, with no training. It runs in Flower's own venv.

Usage: flower.py server|client ADDRESS KIT SHAPES_JSON STATIONS MARKS_FILE
"""

import json
import sys
from pathlib import Path

import flwr
import numpy as np

role, address, kit, shapes, stations, marks = sys.argv[1:]
authority, certificate, key = (Path(kit, f"{name}.pem").read_bytes() for name in ("ca", "cert", "key"))


class Idle(flwr.client.NumPyClient):
    def fit(self, parameters, config):
        return parameters, 1, {}


def mark(round, parameters, config):
    if round:
        with Path(marks).open("a") as file:
            file.write(f"{round}\n")


if role == "server":
    weights = [np.random.default_rng(0).normal(size=shape).astype(np.float32) for shape in json.loads(shapes)]
    strategy = flwr.server.strategy.FedAvg(
        fraction_evaluate=0.0,
        min_fit_clients=int(stations),
        min_available_clients=int(stations),
        initial_parameters=flwr.common.ndarrays_to_parameters(weights),
        evaluate_fn=mark,
    )
    flwr.server.start_server(
        server_address=address,
        config=flwr.server.ServerConfig(num_rounds=100_000),
        strategy=strategy,
        certificates=(authority, certificate, key),
    )
else:
    flwr.client.start_client(server_address=address, client=Idle().to_client(), root_certificates=authority)
