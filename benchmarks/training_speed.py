"""Images a second on the CNN: a station's training loop beside a plain PyTorch loop with ImageFolder.

Usage: python -m benchmarks.training_speed EUROSAT_FOLDER
"""

import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, Subset
from torchvision import datasets, transforms

from fedrs_common.dataset.resolve import assemble, resolved
from fedrs_common.features import cache, sources
from fedrs_common.features.featurizer import Featurizer
from fedrs_common.imagery.labels import catalogue
from fedrs_common.imagery.partition import Share
from fedrs_common.models import network
from fedrs_common.models.blueprint import IMAGENET_MEAN, IMAGENET_STD
from fedrs_common.training import initial_model
from fedrs_common.training.learner import Learner

EVERY_NTH_IMAGE, EPOCHS, REPEATS = 27, 3, 5


def plain(folder):
    torch.set_num_threads(1)
    prepare = transforms.Compose([transforms.ToTensor(), transforms.Normalize(IMAGENET_MEAN, IMAGENET_STD)])
    images = datasets.ImageFolder(folder, prepare)
    loader = DataLoader(Subset(images, range(0, len(images), EVERY_NTH_IMAGE)), batch_size=32, shuffle=True)
    model = nn.Sequential(
        *(nn.Conv2d(3, 6, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(2704, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.005, momentum=0.9)
    began = time.perf_counter()
    for _ in range(EPOCHS):
        for inputs, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs), labels).backward()
            optimizer.step()
    return EPOCHS * len(loader.dataset) / (time.perf_counter() - began)


def station(folder):
    """Decoding is left out, as a station does it once in a run and not once in a round."""
    config = resolved(assemble(data=folder, assignments=[f"training.epochs={EPOCHS}"]))
    share, start = Share(catalogue.scan(Path(folder))[::EVERY_NTH_IMAGE]), initial_model.build(config)
    learner = Learner(start.network, start.blueprint, config.training, network.choose_device("cpu", threads=1))
    with tempfile.TemporaryDirectory() as scratch:
        train = cache.training_examples(
            sources.already_split(share, config), Featurizer(start.blueprint), Path(scratch)
        )
        began = time.perf_counter()
        learner.train(train, *network.split_state(start.network), seed=0)
        return EPOCHS * len(train) / (time.perf_counter() - began)


def main(folder):
    # Each loop has a process of its own, because a station tunes its allocator. They take turns, to share the noise.
    with ProcessPoolExecutor(1, get_context("spawn")) as first, ProcessPoolExecutor(1, get_context("spawn")) as second:
        pairs = [
            (first.submit(plain, folder).result(), second.submit(station, folder).result()) for _ in range(REPEATS + 1)
        ]
    theirs, ours = (statistics.median(rates) for rates in zip(*pairs[1:], strict=True))
    print(f"plain loop {theirs:.0f} images/s, station {ours:.0f} images/s: {ours / theirs:.2f} times as fast")


if __name__ == "__main__":
    main(sys.argv[1])
