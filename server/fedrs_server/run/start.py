"""The model that a run starts from. A copy of `model.start_from` stays with the run, so that it resumes without it."""

from dataclasses import dataclass
from pathlib import Path

from fedrs_common import config as configs
from fedrs_common import storage
from fedrs_common.models import registry
from fedrs_common.models.blueprint import Blueprint
from fedrs_common.training import earlier_model, initial_model, model_file
from fedrs_common.training.earlier_model import EarlierModel
from fedrs_common.training.initial_model import InitialModel
from fedrs_server.store.run_folder import Run, RunFolder

FORMAT = 1
_COPY, _NOTE = "start.safetensors", "start.json"


@dataclass(frozen=True)
class _Note:
    run_id: str
    published: str | None


def of(run: Run, folder: RunFolder) -> tuple[InitialModel, str | None]:
    """Return the model, and the name under which stations may find its backbone on the hub."""
    config, copy = run.config, folder.state / _COPY
    if config.model.start_from is None:
        for name in (_NOTE, _COPY):  # Of a run that this one replaces.
            (folder.state / name).unlink(missing_ok=True)
        start = initial_model.build(config, smoothed_positions=run.smoothed_positions)
        return start, _on_hub(initial_model.weights_source(config))
    if (note := _note(folder)) is not None and note.run_id == run.id and copy.exists():
        return initial_model.continued(config, earlier_model.read(copy)), note.published
    earlier = earlier_model.read(Path(config.model.start_from))
    start = initial_model.continued(config, earlier)
    published = _published(earlier) if _freezes_only_what_was(earlier.blueprint, start.blueprint) else None
    earlier_model.announce(earlier, config)
    model_file.write(copy, earlier.blueprint, earlier.scene_codec, earlier.tensors)
    storage.write_json(folder.state / _NOTE, FORMAT, vars(_Note(run.id, published)))
    return start, published


def _note(folder: RunFolder) -> _Note | None:
    file = folder.state / _NOTE
    return storage.read_json(file, FORMAT).parsed(_Note) if file.exists() else None


def _freezes_only_what_was(then: Blueprint, now: Blueprint) -> bool:
    """Whether this run has frozen weights, and the earlier run left them as it found them."""
    same_part = (then.lora_rank, then.trained_blocks) == (now.lora_rank, now.trained_blocks)
    return (now.frozen or now.partly_trained) and (then.frozen or (now.partly_trained and same_part))


def _published(earlier: EarlierModel) -> str | None:
    """A station that had the earlier backbone from the hub holds it in the hub's cache, and needs its name again."""
    folder = RunFolder(earlier.file.parent)
    if folder.model != earlier.file or not (folder.config.exists() and folder.state.exists()):
        return registry.traits(earlier.blueprint.name).weights  # A guess, which stations check against the hash.
    if (note := _note(folder)) is not None:
        return note.published
    return _on_hub(initial_model.weights_source(configs.load(folder.config)))


def _on_hub(source: str | None) -> str | None:
    return source if source and registry.is_hub_name(source) else None
