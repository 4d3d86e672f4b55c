"""What a coordinator tells its stations about the run."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from fedrs_common import releases, storage
from fedrs_common.algorithms import ALWAYS_PRIVATE
from fedrs_common.config import Config, changes, own_code
from fedrs_common.errors import InputError
from fedrs_common.models.blueprint import Blueprint

# Stations make file names of these.
Hexadecimal = Annotated[str, Field(pattern="^[0-9a-f]{0,64}$")]


class Plan(BaseModel):
    model_config = ConfigDict(frozen=True)

    run_id: Hexadecimal
    config: Config
    """With the coordinator's own paths blanked out."""
    blueprint: Blueprint
    width: int
    """Of the backbone's features."""
    backbone_sha256: Hexadecimal = ""
    """Of the frozen weights. Empty if there are none."""
    # Release 1 ignores keys that it does not know here, though not in `config`.
    release: int = 1
    """The coordinator's."""
    began: int = 1
    """The release under which the run began, whose rules it keeps."""

    @model_validator(mode="after")
    def _config_knows_its_release(self) -> Self:
        object.__setattr__(self, "config", self.config.begun_under(self.began))
        return self

    @property
    def commitment(self) -> str:
        """Names the run and all that shapes an answer. Stations sign it, so none can be given a plan of its own."""
        rest = self.model_dump(mode="json", exclude_defaults=True, exclude={"config"})
        return storage.fingerprint(rest, changes.binding(self.config))

    @property
    def needs(self) -> tuple[int, str]:
        """The oldest release whose stations can take part, and what an older one lacks."""
        needs = [(1, ""), *((release, f"the key {key}") for key, release in changes.newest_keys(self.config).items())]
        if forms := self.config.data.newer_forms:
            needs.append((releases.MEANT_VALUES, forms))
        if self.config.patches.codec == "webp":
            needs.append((releases.WEBP, "WebP"))
        if (since := self.config.model.traits.since) > 1:
            needs.append((since, f"the model {self.config.model.name}"))
        if self.config.privacy.secure_aggregation:
            needs.append((releases.BOUND_MASKS, "a security fix to secure aggregation"))
        if self.config.private and self.config.training.algorithm != ALWAYS_PRIVATE:
            needs.append((releases.PRIVACY_STAGE, f"differential privacy for {self.config.training.algorithm}"))
        if own_code.for_stations(self.config):
            needs.append((releases.OWN_CODE, "code that is named as module:Name"))
        if self.config.make_algorithm().is_personal:
            needs.append((releases.PERSONAL_MODELS, "personal models"))
        if self.backbone_sha256 and not self.blueprint.frozen:
            needs.append((releases.FROZEN_APART, "a way to get the frozen part of the model"))
        return max(needs)

    def continues(self, earlier: "Plan") -> bool:
        """Whether this is the same run, with no change but those that a restart of its coordinator allows."""
        if self.config.admits_more_classes and set(earlier.blueprint.classes) < set(self.blueprint.classes):
            grown = earlier.blueprint.model_copy(update={"classes": self.blueprint.classes})
            earlier = earlier.model_copy(update={"blueprint": grown})
        ours, theirs = (plan.model_dump(exclude={"config", "release"}) for plan in (self, earlier))
        return ours == theirs and changes.fixed(self.config) == changes.fixed(earlier.config)

    def to_json(self) -> str:
        # Defaults are left out, so that a station can join any run that uses no setting newer than it is.
        return self.model_dump_json(exclude_defaults=True)

    @staticmethod
    def from_json(text: str) -> "Plan":
        try:
            return Plan.model_validate_json(text)
        except ValidationError as error:
            finding = error.errors()[0]
            where = ".".join(str(part) for part in finding["loc"])
            raise InputError(
                f"This station cannot follow the coordinator's plan ({where}: {finding['msg']}). "
                "Install the coordinator's release of fedrs."
            ) from None
