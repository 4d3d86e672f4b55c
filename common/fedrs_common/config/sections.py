"""Every config key, its default, and what cannot work within one section."""

import math
from collections import Counter
from typing import Annotated, Any, Literal, Self, TypeAlias, get_args

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)

from fedrs_common import addresses
from fedrs_common.coarse import Group, group_of
from fedrs_common.config.marks import MayChange
from fedrs_common.errors import quoted
from fedrs_common.limits import LARGEST_FLOAT32, at_most
from fedrs_common.models import registry as models
from fedrs_common.names import class_key, class_keys
from fedrs_common.privacy.graph import SMALLEST_SUM
from fedrs_common.text_files import UTF_8, checked_encoding

SAMPLE = "sample"
_LEAST_SHARE_OF_LR = 1e-6  # Control variates are divided by the rate.


def _address(value: str) -> str:
    addresses.split(value)
    return value


def _taking(forms: str) -> WrapValidator:
    """One sentence for a key with several forms, in place of a complaint about each form."""

    def validate(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(f"it takes {forms}, and not {value!r}") from None

    return WrapValidator(validate)


def _band_name(name: str) -> str:
    if not name.strip() or name.strip().isdecimal():
        raise ValueError("a number has no quotes")
    return name


Scale: TypeAlias = tuple[float, float] | tuple[tuple[float, float], ...]
"""The range of every band, or one for each."""
Address = Annotated[str, AfterValidator(_address)]
Split = Literal["NIID-1", "NIID-2", "RS5-NIID-1", "RS5-NIID-2"]
CloudCode: TypeAlias = Literal["fmask", "scl", "qa_pixel", "qa60"]
Precision = Literal["auto", "float32"]
Fault = Literal["swapped-labels", "shuffled-labels", "noisy-images", "scaled", "reversed", "absent"]
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Text = Annotated[str, Field(min_length=1)]
ClassNames = Annotated[list[Text], Field(min_length=2, max_length=1000)]
Place = Annotated[Text | None, MayChange.BY_MOVING]
LegendEntry = Annotated[
    int | Annotated[str, Field(pattern="^#[0-9A-Fa-f]{6}$")],
    _taking('a value such as 5, or a colour such as "#6EC1E4"'),
]
Ends = Annotated[list[float], Field(min_length=2, max_length=2)]
Band = Count | Annotated[str, AfterValidator(_band_name)]
Bands = Annotated[list[Band], Field(min_length=1, max_length=256)]


def periods_in_a_year(period_days: int | None) -> int:
    return round(365 / period_days) if period_days else 1


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)


class Network(Section):
    coordinator: Annotated[Address, MayChange.FREELY] = "127.0.0.1:7600"
    data_server: Annotated[Address, MayChange.FREELY] = "127.0.0.1:7601"
    heartbeat_s: Annotated[float, Field(ge=0.1, le=3600), MayChange.FREELY] = 5.0
    start_data_server: Annotated[bool, MayChange.FREELY] = False


class Data(Section):
    task: Literal["classify", "multilabel", "segment"] = "classify"
    path: Place = None
    labels: Annotated[Text | None, MayChange.BY_MOVING] = None
    label_field: Text | None = None
    background: Text | None = None
    columns: Annotated[
        Text | Annotated[list[Text], Field(min_length=1, max_length=256)] | None,
        _taking('a pattern such as "ndvi_*", or a list of up to 256 headings'),
    ] = None
    legend: Annotated[dict[Text, LegendEntry], MayChange.BY_ADDING] = Field(default_factory=dict)
    chip_size: Annotated[int, Field(ge=4, le=4096)] | None = None
    test_path: Place = None
    encoding: Annotated[str, AfterValidator(checked_encoding), MayChange.FREELY] = UTF_8
    split: Split | None = None
    classes: Annotated[ClassNames | None, MayChange.BY_ADDING] = None
    limit_per_class: Count | None = None
    test_fraction: Fraction = 0.2
    image_size: Annotated[int, Field(ge=16, le=1024)] | None = None
    aliases: Annotated[dict[str, Text | Annotated[list[Text], Field(min_length=1)]], MayChange.BY_ADDING] = Field(
        default_factory=dict
    )
    bands: Annotated[Bands | None, _taking('up to 256 numbers from 1 or names, such as [4, 3, 2] or ["B04"]')] = None
    band_count: Annotated[int, Field(ge=1, le=256)] | None = None
    rgb_bands: Annotated[
        Annotated[list[Band], Field(min_length=3, max_length=3)] | None,
        _taking('red, green and blue as numbers from 1 or as names, such as [4, 3, 2] or ["B04", "B03", "B02"]'),
    ] = None
    scale: Annotated[
        Positive | Ends | Annotated[list[Ends], Field(min_length=1)] | None,
        _taking("a range such as [0, 10000], or one for each band, such as [[0, 10000], [-25, 0]]"),
    ] = None
    nodata: Annotated[
        float | Annotated[list[float], Field(min_length=1)] | None,
        _taking("a number or a list of them (NaN is always nodata)"),
    ] = None
    cloud_band: Annotated[Band | None, _taking('a number from 1, a name such as "SCL", or "none"')] = None
    cloud_values: Annotated[
        CloudCode | Annotated[list[int], Field(min_length=1)] | None,
        _taking('"fmask", "scl", "qa_pixel", "qa60", or the values of cloud and shadow, such as [2, 4]'),
    ] = None
    period_days: Annotated[int, Field(ge=1, le=366)] | None = None
    pixel_m: Annotated[Positive | None, MayChange.FREELY] = None
    scene_m: Annotated[Positive | None, MayChange.FREELY] = None
    mean: list[float] | None = None
    std: list[Positive] | None = None

    @property
    def column_names(self) -> tuple[str, ...] | None:
        """The headings of a table's values, unless they are still a pattern."""
        return tuple(self.columns) if isinstance(self.columns, list) else None

    @property
    def periods(self) -> int:
        """How many periods the calendar of a series has, or 1."""
        return periods_in_a_year(self.period_days)

    @property
    def bands_a_date(self) -> int:
        """How many bands are taken of each scene."""
        if self.column_names:
            return len(self.column_names)
        counted = len(self.mean or ()) // self.periods or len(self._band_ranges or "RGB")
        return len(self.bands) if self.bands else self.band_count or counted

    @property
    def channels(self) -> int:
        """How many bands the model takes: those of the first period, then those of the second, and so on."""
        return self.periods * self.bands_a_date

    @property
    def taken_bands(self) -> list[int | str]:
        """The model's bands, as the files number or name them."""
        return self.bands or list(range(1, self.bands_a_date + 1))

    @property
    def _band_ranges(self) -> tuple[tuple[float, float], ...]:
        """The range of each band, which is empty unless each has its own."""
        listed = self.scale if isinstance(self.scale, list) else []
        return tuple((ends[0], ends[1]) for ends in listed if isinstance(ends, list))

    @property
    def value_range(self) -> Scale | None:
        if not isinstance(self.scale, list):
            return None if self.scale is None else (0.0, self.scale)
        ends = [end for end in self.scale if not isinstance(end, list)]
        return (ends[0], ends[1]) if ends else self._band_ranges

    @property
    def nodata_values(self) -> tuple[float, ...] | None:
        return None if self.nodata is None else tuple(self.nodata if isinstance(self.nodata, list) else [self.nodata])

    @property
    def is_rgb(self) -> bool:
        """Whether pixels are three bands of eight bits, which is all that JPEG can carry."""
        return self.channels == 3 and self.scale is None

    @property
    def class_keys(self) -> dict[str, str]:
        """The class for the key of each accepted name."""
        return class_keys(self.classes or (), self.read_as)

    @property
    def fine_keys(self) -> dict[str, str]:
        """The same, without the names that stand for several classes."""
        coarse = set(map(class_key, self.coarse_labels))
        return {key: name for key, name in self.class_keys.items() if key not in coarse}

    @property
    def read_as(self) -> dict[str, str]:
        """The class as which each alias is read. For a coarse label it is the first of its group."""
        return {alias: name if isinstance(name, str) else group_of(name)[0] for alias, name in self.aliases.items()}

    @property
    def coarse_labels(self) -> dict[str, Group]:
        """The aliases that stand for several classes."""
        own = class_keys(self.classes or (), {})
        lists = {alias: names for alias, names in self.aliases.items() if isinstance(names, list)}
        groups = {alias: group_of(own.get(class_key(n), n) for n in names) for alias, names in lists.items()}
        return {alias: group for alias, group in groups.items() if len(group) > 1}

    @model_validator(mode="after")
    def _bands_and_names_agree(self) -> Self:
        for low, high in np.reshape(self.value_range or (), (-1, 2)).tolist():
            if low >= high:
                raise ValueError("data.scale is the lowest value and then the highest, such as [0, 10000]")
            if max(-low, high, high - low) > LARGEST_FLOAT32:
                raise ValueError(f"the ends and the width of data.scale may be at most {LARGEST_FLOAT32:g}. Narrow it")
        if self._band_ranges and len(self._band_ranges) != self.bands_a_date:
            raise ValueError(f"data.scale needs one range for all bands, or one for each of the {self.bands_a_date}")
        if self.cloud_values and not self.cloud_band:
            raise ValueError("data.cloud_values are those of a band. Name it in data.cloud_band")
        if (self.pixel_m is None) != (self.scene_m is None):
            raise ValueError("data.pixel_m and data.scene_m go together, such as 10 and 640. Set both, or neither")
        if self.bands and self.band_count not in (None, len(self.bands)):
            raise ValueError(
                f"data.bands names {len(self.bands)} bands, and data.band_count is {self.band_count}. Remove it"
            )
        if (self.mean or self.std) and not len(self.mean or ()) == len(self.std or ()) == self.channels:
            raise ValueError(f"data.mean and data.std each need a number for each of the {self.channels} bands")
        return self

    @model_validator(mode="after")
    def _aliases_name_classes(self) -> Self:
        classes = self.classes or []
        for alias in self.aliases if classes else ():
            for name in self.coarse_labels.get(alias) or [self.class_keys[class_key(alias)]]:
                if name not in classes:
                    raise ValueError(
                        f"data.aliases maps {quoted(alias)} to {quoted(name)}, which is not in data.classes"
                    )
        for alias, group in self.coarse_labels.items():
            if class_key(alias) in map(class_key, (*classes, *group)):
                raise ValueError(f"data.aliases gives a list for {quoted(alias)}, which is a class. Rename that label")
            if self.task == "multilabel":
                raise ValueError(
                    f"data.aliases gives a list for {quoted(alias)}, which a tag cannot have. Name one class"
                )
        return self

    @field_validator("classes")
    @classmethod
    def _each_class_once(cls, classes: list[str] | None) -> list[str] | None:
        counts = Counter(map(class_key, classes or ()))
        for name in classes or ():
            if counts[class_key(name)] > 1:
                raise ValueError(f"it lists {quoted(name)} twice, perhaps spelled two ways. Remove one")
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
    away_s: Annotated[float, Field(ge=0), MayChange.FREELY] = 0.0
    schedule: Literal["rounds", "buffered", "standing"] = "rounds"
    contacts: Place = None
    scorers: Annotated[Count | None, MayChange.FREELY] = None
    train_s: Annotated[float, Field(ge=0)] = 0.0

    @property
    def cohort(self) -> int:
        return self.per_round or self.count

    @property
    def fewest_updates(self) -> int:
        return self.quorum or min(2, self.cohort)

    @property
    def tasks_wait(self) -> bool:
        """Whether a task outlasts its station's contacts, with a deadline that runs only while it is idle."""
        return self.away_s > 0 or self.schedule != "rounds"

    @model_validator(mode="after")
    def _proportions_can_be_drawn(self) -> Self:
        if self.partition == "dirichlet" and math.isinf(self.alpha * self.count):
            raise ValueError("stations.alpha times stations.count may be at most 1.79e+308. Lower stations.alpha")
        return self

    @model_validator(mode="after")
    def _schedule_has_a_use_for_each_key(self) -> Self:
        for key in ("drop", "over_select") if self.schedule != "rounds" else ():
            if getattr(self, key):
                raise ValueError(f"a {self.schedule} schedule draws no cohorts. Remove stations.{key}")
        if self.schedule == "standing" and self.per_round:
            raise ValueError("a standing federation takes in every station. Remove stations.per_round")
        if self.train_s and not self.contacts:
            raise ValueError(
                "stations.train_s is a time on a contact plan's clock. Set stations.contacts, or remove it"
            )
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
    start_from: Place = None
    pretrained: bool = False
    frozen: bool = False
    precision: Precision = "auto"
    head: Literal["linear", "mlp"] | None = None
    features: models.Features = "cls"
    norm: Literal["batch", "group"] = "batch"
    lora_rank: Count | None = None
    trained_blocks: Count | None = None

    @property
    def traits(self) -> models.Traits:
        return models.traits(self.name)

    @property
    def partial_key(self) -> str | None:
        """The key that asks for a part of the backbone to be trained, if one does."""
        return "model.lora_rank" if self.lora_rank else "model.trained_blocks" if self.trained_blocks else None

    @property
    def head_only(self) -> bool:
        return (self.frozen or self.traits.always_frozen) and not self.partial_key

    @property
    def starts_from_weights(self) -> bool:
        named = self.weights is not None or self.start_from is not None
        return self.pretrained or named or self.traits.always_pretrained

    @property
    def has_published_weights(self) -> bool:
        return bool(self.traits.weights or self.traits.timm_name)

    @property
    def has_fixed_backbone(self) -> bool:
        """Whether the first layers are never trained. A plug-in does not count, as it may load weights by itself."""
        return bool(self.head_only or self.partial_key) and self.traits.module is not None and not self.traits.of_pixels

    @property
    def has_random_features(self) -> bool:
        return self.has_fixed_backbone and not self.starts_from_weights

    @property
    def warning(self) -> str | None:
        if not self.has_random_features:
            return None
        return f"{self.name} is frozen with model.pretrained = false, so the head learns from random features."

    @model_validator(mode="after")
    def _options_fit_the_model(self) -> Self:
        models.require_known(self.name)
        if self.features != "cls" and not self.traits.offers_mean:
            able = models.named_with("offers_mean")
            raise ValueError(f"model.features is a setting of {able}, not of {self.name}. Remove it")
        if self.lora_rank and self.name in models.BUILT_IN and not self.traits.patch:
            raise ValueError(f"model.lora_rank is for the transformers {models.named_with('patch')}. Remove it")
        if self.traits.of_pixels and (key := "model.weights" if self.weights else self.partial_key):
            raise ValueError(f"{self.name} has no weights but its head's. Remove {key}")
        if self.traits.of_pixels and self.head == "mlp":
            raise ValueError(f"the features of {self.name} are its hidden layer. Remove model.head")
        if self.norm == "group" and not self.traits.offers_group_norm:
            raise ValueError(f"model.norm = 'group' is for {models.named_with('offers_group_norm')}. Remove it")
        if self.weights is not None and self.start_from is not None:
            raise ValueError(
                "model.weights and model.start_from each name a backbone. Remove model.weights to continue from the "
                "earlier model, as with --set model.weights="
            )
        if self.pretrained and self.weights is None and not self.has_published_weights:
            raise ValueError(f"no pretrained weights are known for {self.name}. Name some in model.weights")
        return self


class Training(Section):
    algorithm: Text = "fedavg"
    rounds: Annotated[Count, MayChange.FREELY] = 10
    epochs: Annotated[Count, at_most(1e9)] = 3
    batch_size: Count = 32
    optimizer: Literal["sgd", "adam", "adamw"] = "sgd"
    lr: Positive = 0.005
    lr_schedule: Literal["constant", "cosine", "step"] = "constant"
    lr_rounds: Count | None = None
    lr_decay: Annotated[float, Field(gt=0, lt=1)] | None = None
    momentum: Fraction = 0.9
    weight_decay: Annotated[float, Field(ge=0)] = 0.0
    max_grad_norm: Annotated[float | None, Field(ge=0)] = None
    max_update_norm: Positive | None = None
    augment: bool = False
    mixed_precision: bool = False
    evaluate_every: Annotated[Count, MayChange.FREELY] = 1

    @property
    def schedule_rounds(self) -> int | None:
        """`lr_rounds`, or its default. A run keeps it, since `rounds` may change and stations need not know."""
        defaults = {"constant": None, "cosine": self.rounds, "step": -(-self.rounds // 3)}
        return self.lr_rounds or defaults[self.lr_schedule]

    def lr_in(self, round: int) -> float:
        if (span := self.schedule_rounds) is None:
            return self.lr
        if self.lr_schedule == "cosine":
            share = (1 + math.cos(math.pi * ((min(round, span) - 1) / span))) / 2
        else:
            share = (self.lr_decay or 0.1) ** ((round - 1) // span)
        return self.lr * max(share, _LEAST_SHARE_OF_LR)

    @model_validator(mode="after")
    def _schedule_has_a_use_for_each_key(self) -> Self:
        if self.lr_rounds and self.lr_schedule == "constant":
            raise ValueError("training.lr_rounds needs a training.lr_schedule. Set 'cosine' or 'step', or remove it")
        if self.lr_decay and self.lr_schedule != "step":
            raise ValueError("training.lr_decay is for training.lr_schedule = 'step'. Set that, or remove it")
        return self


class Aggregation(Section):
    """The rule that combines updates, which only the coordinator reads."""

    rule: Annotated[Text, MayChange.FREELY] = "mean"
    tolerate: Annotated[Annotated[float, Field(gt=0, lt=0.5)] | None, MayChange.FREELY] = None

    def most_faulty(self, updates: int) -> int:
        """How many of so many updates a rule is to withstand. The others are always more."""
        return min(math.ceil(round((self.tolerate or 0.2) * updates, 6)), max(0, updates - 1) // 2)

    @model_validator(mode="after")
    def _rule_has_a_use_for_each_key(self) -> Self:
        if self.tolerate and self.rule in ("mean", "screened", "median"):
            raise ValueError(f"aggregation.tolerate is for trimmed-mean and krum, and not for {self.rule}. Remove it")
        return self


class Faults(Section):
    """The faults to simulate, which only the simulator reads."""

    kind: Fault | None = None
    share: Annotated[float, Field(gt=0, lt=1)] | None = None

    def among(self, stations: int) -> int:
        """How many of so many stations are faulty."""
        return round((self.share or 0.2) * stations) if self.kind else 0

    @model_validator(mode="after")
    def _share_has_a_kind(self) -> Self:
        if self.share and not self.kind:
            raise ValueError(f"faults.share needs a faults.kind. Set one of: {', '.join(get_args(Fault))}")
        return self


class Patches(Section):
    mask_ratio: Fraction = 0.0
    mask: Literal["auto", "random", "lattice"] = "auto"
    codec: Literal["auto", "jpeg", "webp", "lossless"] = "auto"
    quality: Annotated[int, Field(ge=1, le=100)] = 85
    scene_bytes: Annotated[int, Field(ge=300)] | None = None

    @property
    def on_lattice(self) -> bool:
        return self.mask_ratio > 0 and (self.mask == "lattice" or (self.mask == "auto" and bool(self.scene_bytes)))

    @model_validator(mode="after")
    def _budget_can_be_kept(self) -> Self:
        if self.scene_bytes and self.codec not in ("auto", "webp"):
            raise ValueError("patches.scene_bytes is kept by choosing WebP's quality. Remove it, or patches.codec")
        return self


class Compression(Section):
    codec: Literal["none", "lossless", "fp16", "quantized", "topk"] = "lossless"
    up_step: Annotated[float, Field(ge=0.001, le=64)] = 4.0
    down_step: Annotated[float, Field(ge=0.001, le=4)] = 0.25
    keep: Annotated[float, Field(gt=0, le=1)] = 0.05
    masked_bits: Annotated[int | None, Field(ge=3, le=8)] = None
    history: Annotated[int, Field(ge=0), MayChange.FREELY] = 100


KEYS_OF_NOISY_UPDATES = {"clip", "noise_multiplier", "noise_at"}
"""The keys of [privacy] that have a use only in trained rounds."""

EPSILON, DELTA = 8.0, 1e-5
"""What a labelled sample gives up in its life, unless the config and its station both say otherwise."""


class Privacy(Section):
    exact: Annotated[bool, MayChange.FREELY] = False
    secure_aggregation: bool = False
    min_cohort: Annotated[int, Field(ge=SMALLEST_SUM)] = SMALLEST_SUM
    clip: Positive | None = None
    noise_multiplier: Annotated[float, Field(ge=0.05), at_most(1e150)] | None = None  # It is squared.
    epsilon: Positive | None = None
    delta: Annotated[float, Field(gt=0, lt=1)] | None = None
    noise_at: Literal["coordinator", "stations"] = "coordinator"

    @property
    def differential_keys(self) -> list[str]:
        """The keys that are set, and so ask for differential privacy."""
        return list(self.model_dump(exclude_defaults=True, include={*KEYS_OF_NOISY_UPDATES, "epsilon", "delta"}))

    @property
    def clip_norm(self) -> float:
        return self.clip or 1.0

    @property
    def delta_or_default(self) -> float:
        return self.delta or DELTA
