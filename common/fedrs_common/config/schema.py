"""Every config key, its default, and the combinations that cannot work."""

import math
from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

from fedrs_common import addresses, algorithms, releases
from fedrs_common.config.marks import MayChange, Since
from fedrs_common.limits import LARGEST_FLOAT32, at_most, refuse_endless_integers
from fedrs_common.models import registry as models
from fedrs_common.names import class_key
from fedrs_common.privacy.graph import LARGEST_COMPLETE, SMALLEST_SUM, threshold

FORMAT = 1
SAMPLE = "sample"
PATCH = 16
_LARGEST_SCENE_BYTES = 3.5 * 2**20  # A scene travels in one message.
_MOST_PLANNED_ROUNDS = 1e300  # The accountant multiplies floats by it.


def _address(value: str) -> str:
    addresses.split(value)
    return value


Address = Annotated[str, AfterValidator(_address)]
Split = Literal["NIID-1", "NIID-2", "RS5-NIID-1", "RS5-NIID-2"]
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Text = Annotated[str, Field(min_length=1)]
Place = Annotated[Text | None, MayChange.BY_MOVING]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)


class Network(Section):
    coordinator: Annotated[Address, MayChange.FREELY] = "127.0.0.1:7600"
    data_server: Annotated[Address, MayChange.FREELY] = "127.0.0.1:7601"
    heartbeat_s: Annotated[float, Field(ge=0.1, le=3600), MayChange.FREELY] = 5.0
    start_data_server: Annotated[bool, MayChange.FREELY] = False


class Data(Section):
    path: Place = None
    test_path: Place = None
    split: Split | None = None
    classes: Annotated[list[Text], Field(min_length=2, max_length=1000)] | None = None
    limit_per_class: Count | None = None
    test_fraction: Fraction = 0.2
    image_size: Annotated[int, Field(ge=16, le=1024)] | None = None
    aliases: Annotated[dict[str, Text], MayChange.BY_ADDING] = Field(default_factory=dict)
    bands: Annotated[list[Count], Field(min_length=1, max_length=256)] | None = None
    band_count: Annotated[int, Field(ge=1, le=256)] | None = None
    scale: Positive | Annotated[list[float], Field(min_length=2, max_length=2)] | None = None
    mean: list[float] | None = None
    std: list[Positive] | None = None

    @property
    def channels(self) -> int:
        """How many bands the model takes."""
        return len(self.bands) if self.bands else self.band_count or len(self.mean or "RGB")

    @property
    def value_range(self) -> tuple[float, float] | None:
        if self.scale is None:
            return None
        return (self.scale[0], self.scale[1]) if isinstance(self.scale, list) else (0.0, self.scale)

    @property
    def is_rgb(self) -> bool:
        """Whether pixels are three bands of eight bits, which is all that JPEG can carry."""
        return self.channels == 3 and self.scale is None

    @property
    def class_keys(self) -> dict[str, str]:
        """The class for the key of each accepted name."""
        own = {class_key(name): name for name in self.classes or ()}
        return {class_key(alias): own.get(class_key(name), name) for alias, name in self.aliases.items()} | own

    @model_validator(mode="after")
    def _bands_and_names_agree(self) -> Self:
        if self.value_range and self.value_range[0] >= self.value_range[1]:
            raise ValueError("data.scale is the lowest value and then the highest, such as [0, 10000]")
        low, high = self.value_range or (0, 0)
        if max(-low, high, high - low) > LARGEST_FLOAT32:
            raise ValueError(f"the ends and the width of data.scale may be at most {LARGEST_FLOAT32:g}. Narrow it")
        if self.bands and self.band_count not in (None, len(self.bands)):
            raise ValueError(
                f"data.bands names {len(self.bands)} bands, and data.band_count is {self.band_count}. Remove it"
            )
        if (self.mean or self.std) and not len(self.mean or ()) == len(self.std or ()) == self.channels:
            raise ValueError(f"data.mean and data.std each need a number for each of the {self.channels} bands")
        for alias, name in self.aliases.items():
            if self.classes and self.class_keys[class_key(alias)] not in self.classes:
                raise ValueError(f"data.aliases maps {alias!r} to {name!r}, which is not in data.classes")
        return self

    @field_validator("classes")
    @classmethod
    def _each_class_once(cls, classes: list[str] | None) -> list[str] | None:
        counts = Counter(map(class_key, classes or ()))
        for name in classes or ():
            if counts[class_key(name)] > 1:
                raise ValueError(f"it lists {name!r} twice, perhaps spelled two ways. Remove one")
        return classes


class Stations(Section):
    count: Annotated[int, Field(ge=1, le=100_000), MayChange.BY_ADDING] = 10
    per_round: Count | None = None
    over_select: Annotated[int, Field(ge=0)] = 0
    partition: Literal["iid", "dirichlet", "ds1", "ds2", "ds3", "folders"] = "iid"
    alpha: Positive = 0.5
    drop: Annotated[int, Field(ge=0)] = 0
    wait_for: Annotated[Count | None, MayChange.FREELY] = None
    quorum: Annotated[Count | None, MayChange.FREELY] = None
    deadline_s: Annotated[Positive, MayChange.FREELY] = 600.0
    grace_s: Annotated[float, Field(ge=0), MayChange.FREELY] = 60.0

    @property
    def cohort(self) -> int:
        return self.per_round or self.count

    @property
    def fewest_updates(self) -> int:
        return self.quorum or min(2, self.cohort)

    @model_validator(mode="after")
    def _proportions_can_be_drawn(self) -> Self:
        if self.partition == "dirichlet" and math.isinf(self.alpha * self.count):
            raise ValueError("stations.alpha times stations.count may be at most 1.79e+308. Lower stations.alpha")
        return self

    @model_validator(mode="after")
    def _rounds_can_close(self) -> Self:
        for key, value in (("per_round", self.per_round), ("wait_for", self.wait_for)):
            if value is not None and value > self.count:
                raise ValueError(
                    f"stations.{key} is {value}, but stations.count is only {self.count}. Lower stations.{key}"
                )
        if self.cohort + self.over_select > self.count:
            raise ValueError(
                "stations.per_round and stations.over_select add up to more than stations.count. Lower one"
            )
        if self.fewest_updates > self.cohort:
            raise ValueError(f"stations.quorum is {self.quorum}, but a round has {self.cohort} stations. Lower it")
        if self.cohort + self.over_select - self.drop < self.fewest_updates:
            raise ValueError(
                f"stations.drop = {self.drop} leaves {max(0, self.cohort - self.drop)} of a round's {self.cohort} "
                f"stations, below the quorum of {self.fewest_updates}. Lower stations.drop or stations.quorum"
            )
        return self


class Model(Section):
    name: Text = "cnn"
    weights: Place = None
    pretrained: bool = False
    frozen: bool = False
    head: Literal["linear", "mlp"] | None = None
    features: Literal["cls", "cls+mean"] = "cls"
    norm: Literal["batch", "group"] = "batch"

    @property
    def head_only(self) -> bool:
        return self.frozen or self.name == "mae"

    @property
    def warning(self) -> str | None:
        """What is allowed but seldom meant. A plug-in is left alone, as it may load weights by itself."""
        starts_at_random = self.name == "cnn" or models.timm_name(self.name) is not None
        if not (self.frozen and starts_at_random) or self.pretrained or self.weights is not None:
            return None
        other_model = "" if models.has_published_weights(self.name) else "model.name = 'resnet18' and "
        return (
            f"model.frozen is set and {self.name} has no weights, so the head learns from random features. "
            f"Set {other_model}model.pretrained = true, or name weights in model.weights."
        )

    @model_validator(mode="after")
    def _options_fit_the_model(self) -> Self:
        models.require_known(self.name)
        if self.features != "cls" and self.name != "mae":
            raise ValueError(f"model.features is a setting of the mae model, not of {self.name}. Remove it")
        if self.norm == "group" and self.name not in models.RESNETS:
            raise ValueError(f"model.norm = 'group' is for {' and '.join(models.RESNETS)}. Remove it")
        if self.pretrained and self.weights is None and not models.has_published_weights(self.name):
            raise ValueError(f"no pretrained weights are known for {self.name}. Name some in model.weights")
        return self


class Training(Section):
    algorithm: Text = "fedavg"
    rounds: Annotated[Count, MayChange.FREELY] = 10
    epochs: Annotated[Count, at_most(1e9)] = 3
    batch_size: Count = 32
    optimizer: Literal["sgd", "adam", "adamw"] = "sgd"
    lr: Positive = 0.005
    momentum: Fraction = 0.9
    weight_decay: Annotated[float, Field(ge=0)] = 0.0
    max_grad_norm: Annotated[float | None, Field(ge=0), Since(2)] = None
    max_update_norm: Positive | None = None
    augment: bool = False
    mixed_precision: bool = False
    evaluate_every: Annotated[Count, MayChange.FREELY] = 1


class Patches(Section):
    mask_ratio: Fraction = 0.0
    codec: Literal["auto", "jpeg", "lossless"] = "auto"
    quality: Annotated[int, Field(ge=1, le=100)] = 85


class Compression(Section):
    codec: Literal["none", "lossless", "fp16", "quantized", "topk"] = "lossless"
    up_step: Annotated[float, Field(ge=0.001, le=64)] = 4.0
    down_step: Annotated[float, Field(ge=0.001, le=4)] = 0.25
    keep: Annotated[float, Field(gt=0, le=1)] = 0.05
    history: Annotated[int, Field(ge=0), MayChange.FREELY] = 100


class Privacy(Section):
    secure_aggregation: bool = False
    min_cohort: Annotated[int, Field(ge=SMALLEST_SUM)] = SMALLEST_SUM
    clip: Positive | None = None
    noise_multiplier: Annotated[float, Field(ge=0.05), at_most(1e150)] | None = None  # It is squared.
    epsilon: Positive | None = None
    delta: Annotated[float, Field(gt=0, lt=1)] | None = None
    noise_at: Literal["coordinator", "stations"] = "coordinator"

    @property
    def clip_norm(self) -> float:
        return self.clip or 1.0

    @property
    def delta_or_default(self) -> float:
        return self.delta or 1e-5


class Config(Section):
    seed: Annotated[int, Field(ge=0)] = 0
    network: Network = Network()
    data: Data = Data()
    stations: Stations = Stations()
    model: Model = Model()
    training: Training = Training()
    algorithm: dict[str, Any] = Field(default_factory=dict)
    patches: Patches = Patches()
    compression: Compression = Compression()
    privacy: Privacy = Privacy()

    @property
    def classes(self) -> list[str]:
        if self.data.classes is None:
            raise RuntimeError("the class list has not been resolved")
        return self.data.classes

    @property
    def image_size(self) -> int:
        return self.data.image_size or models.usual_image_size(self.model.name)

    @property
    def private(self) -> bool:
        """Whether the run is under differential privacy."""
        return self.training.algorithm == "feddp"

    @property
    def admits_more_stations(self) -> bool:
        """More shares would mean another deal of the data server's images, and another chance of being drawn."""
        return self.data.path is None and not self.private

    @property
    def fewest_stations(self) -> int:
        """With fewer live stations than this, no round can close."""
        quorum = self.privacy.min_cohort if self.privacy.secure_aggregation else self.stations.fewest_updates
        return quorum + self.stations.drop

    @property
    def head(self) -> Literal["linear", "mlp"]:
        trained_on_mae = self.model.name == "mae" and not self.make_algorithm().closed_form
        return self.model.head or ("mlp" if trained_on_mae else "linear")

    @property
    def held_out_fraction(self) -> float:
        """The share of their images that stations score on. With a test set elsewhere, they train on all."""
        return 0.0 if self.data.test_path else self.data.test_fraction

    def make_algorithm(self) -> algorithms.Algorithm:
        algorithm = algorithms.create(self.training.algorithm, self.algorithm)
        return algorithm.under_masks() if self.privacy.secure_aggregation else algorithm

    def as_of(self, release: int) -> Self:
        """Fill in the defaults that depend on the release under which a run began."""
        if self.training.max_grad_norm is None and release >= releases.CLIPPED_GRADIENTS:
            return self.changed("training", max_grad_norm=self.make_algorithm().gradient_limit)
        return self

    def changed(self, section: str, **values: Any) -> Self:
        """Return a copy with some keys of one section replaced. The values are not validated."""
        return self.model_copy(update={section: getattr(self, section).model_copy(update=values)})

    @model_validator(mode="before")
    @classmethod
    def _integers_can_be_written(cls, settings: Any) -> Any:
        refuse_endless_integers(settings)
        return settings

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        name, ratio = self.model.name, self.patches.mask_ratio
        if self.data.path is None and self.data.classes is None:
            raise ValueError(
                "there are no images and no classes. Give --data FOLDER (data.path), or --data sample, "
                "or, if each station brings its own images, list the classes in data.classes"
            )
        if not self.data.test_path and self.data.test_fraction == 0:
            raise ValueError("data.test_fraction = 0 leaves nothing to score on. Raise it, or set data.test_path")
        if ratio > 0 and name != "mae":
            raise ValueError(f"{name} needs whole images. Set patches.mask_ratio = 0, or model.name = 'mae'")
        if self.patches.codec == "jpeg" and not self.data.is_rgb:
            raise ValueError("JPEG carries only 8-bit RGB. Set patches.codec = 'lossless'")
        if self.image_size**2 * self.data.channels * (1 if self.data.scale is None else 2) > _LARGEST_SCENE_BYTES:
            raise ValueError(
                f"a scene of {self.data.channels} bands at this size passes 3.5 MiB. Lower data.image_size"
            )
        if models.takes_patches(name) and self.image_size % PATCH:
            raise ValueError(f"{name} needs a data.image_size that is a multiple of {PATCH}, such as 224")
        if ratio > 0 and visible_patches(self.image_size, ratio) == 0:
            raise ValueError(f"patches.mask_ratio = {ratio} leaves no patch of an image visible. Lower it")
        algorithm = self.make_algorithm()
        if algorithm.counts_steps and self.training.optimizer != "sgd":
            raise ValueError(f"{self.training.algorithm} counts SGD steps. Set training.optimizer = 'sgd'")
        algorithm.check(self)
        return self

    @model_validator(mode="after")
    def _masks_can_be_honoured(self) -> Self:
        if not self.privacy.secure_aggregation:
            return self
        cohort, drop = self.stations.cohort + self.stations.over_select, self.stations.drop
        needed = max(threshold(cohort), self.privacy.min_cohort)
        if self.compression.codec == "topk":
            raise ValueError("each station's top-k has its own positions, which masks cannot hide. Use 'quantized'")
        if cohort > LARGEST_COMPLETE and 6 * (drop + self.stations.over_select) > cohort:
            raise ValueError(
                "in a masked cohort this large, each station's neighbours must survive too, which is unlikely if more "
                "than a sixth are left out. Lower stations.drop or stations.over_select"
            )
        if cohort - drop < needed or self.stations.cohort < self.privacy.min_cohort:
            raise ValueError(
                f"a masked sum needs {needed} updates, or one could be read from it, and a round has "
                f"{self.stations.cohort} stations of which {drop} drop. "
                "Use more stations, or turn off privacy.secure_aggregation"
            )
        return self

    @model_validator(mode="after")
    def _privacy_can_be_honoured(self) -> Self:
        asked = self.privacy.model_dump(exclude_defaults=True, exclude={"secure_aggregation", "min_cohort"})
        if not self.private:
            if asked:
                raise ValueError(
                    f"privacy.{next(iter(asked))} asks for differential privacy, and the accountant does not cover "
                    f"{self.training.algorithm}. Set training.algorithm = 'feddp'"
                )
            return self
        if self.privacy.epsilon and not self.privacy.noise_multiplier and self.training.rounds > _MOST_PLANNED_ROUNDS:
            raise ValueError(
                f"noise can be planned for at most {_MOST_PLANNED_ROUNDS:g} rounds. "
                "Lower training.rounds, or set privacy.noise_multiplier"
            )
        if self.stations.over_select or self.training.max_update_norm:
            raise ValueError(
                "feddp draws and bounds by itself. Remove stations.over_select and training.max_update_norm"
            )
        if not self.data.test_path:
            raise ValueError("under feddp, stations release no scores. Give the coordinator images in data.test_path")
        if self.model.name in models.RESNETS and self.model.norm == "batch" and not self.model.frozen:
            raise ValueError("BatchNorm's statistics would leave a station without noise. Set model.norm = 'group'")
        if self.compression.codec == "topk":
            raise ValueError("top-k carries part of an update into later rounds, which feddp cannot. Use 'quantized'")
        return self


def visible_patches(image_size: int, mask_ratio: float) -> int:
    """Round down as MAE does, but not for the error in a float such as 1 - 0.8."""
    return int(round((image_size // PATCH) ** 2 * (1 - mask_ratio), 6))
