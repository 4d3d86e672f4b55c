"""Where cells run: in processes on this machine, or as tasks on a Ray cluster."""

import json
import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Generator, Mapping, Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from fedrs.bench import cells
from fedrs.bench.cells import Job
from fedrs.bench.results import Result
from fedrs_common.errors import InputError
from fedrs_common.process import heap, logs

log = logging.getLogger(__name__)

Results = Generator[tuple[str, Result], None, None]
"""Each job's key and result as it ends. Closing it stops those that are running."""


def locally(jobs: Mapping[str, Job], at_once: int) -> Results:
    """Each cell has a process of its own, so one that is killed for its memory takes no other with it."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch._dynamo", "timm", __name__])
    waiting, running = list(jobs), dict[Any, tuple[str, Any]]()
    try:
        while waiting or running:
            while waiting and len(running) < at_once:
                key, (reader, writer) = waiting.pop(0), context.Pipe(duplex=False)
                process = context.Process(target=_child, args=(jobs[key], writer), daemon=True)
                process.start()
                writer.close()
                running[reader] = key, process
            ready: Any = wait(list(running))[0]
            key, process = running[ready]
            try:
                result = json.loads(ready.recv_bytes())
            except EOFError:
                result = None
            process.join()
            del running[ready]
            yield key, result or {"error": f"Its process ended with status {process.exitcode}."}
    finally:
        for _, process in running.values():
            process.kill()
            process.join()


def _child(job: Job, answer: Connection) -> None:
    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which stops its children.
    threading.Thread(target=end_with_parent, daemon=True).start()
    logs.to_stderr(logging.ERROR)
    folder = Path(job.folder)
    logs.also_to(folder.with_name(f"{folder.name}.log"))
    heap.reuse_message_buffers()
    answer.send_bytes(cells.run(job).encode())


def ray_options(job: Job, nodes: Sequence[Mapping[str, float]]) -> dict[str, int]:
    """Return the options of `ray.remote` for a job, given each node's resources."""
    on_gpu = job.device != "cpu" and (job.device != "auto" or any(node.get("GPU") for node in nodes))
    if on_gpu:  # A worker that lived on would hold its GPU's memory, and stay on that GPU whichever it is given next.
        return {"num_cpus": job.threads, "num_gpus": 1, "max_calls": 1}
    return {"num_cpus": job.threads, "num_gpus": 0}


def on_ray(jobs: Mapping[str, Job], address: str) -> Results:
    """Run the jobs on a Ray cluster. Every node needs fedrs, and the images at the same path."""
    try:
        import ray
    except ImportError:
        raise InputError("--ray needs the ray extra. In fedrs's folder, run: pip install '.[ray]'") from None
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"No Ray cluster answers at {address} ({error}). Start one, or leave out --ray.") from None
    try:
        running = dict[Any, str]()
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        for key, job in jobs.items():
            options = ray_options(job, nodes)
            gpus = options["num_gpus"]
            if (
                not any(node.get("CPU", 0) >= job.threads and node.get("GPU", 0) >= gpus for node in nodes)
                and not running
            ):
                log.warning(
                    "No node has %d CPUs and %d GPUs, so cells wait until one joins. See --threads and --device.",
                    job.threads,
                    gpus,
                )
            running[ray.remote(**options)(cells.run).remote(job)] = key
        while running:
            (done,), _ = ray.wait(list(running))
            try:
                result = json.loads(ray.get(done))
            except ray.exceptions.RayError as error:
                result = {"error": str(error).strip().rpartition("\n")[2]}
            yield running.pop(done), result
    finally:
        ray.shutdown()
