"""What a coordinator tells its stations about the run."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fedrs_common import storage
from fedrs_common.config import Config, changes
from fedrs_common.errors import InputError
from fedrs_common.models.blueprint import Blueprint

# Stations make file names of these.
Hexadecimal = Annotated[str, Field(pattern="^[0-9a-f]{0,64}$")]
_BESIDE = {"config", "starts_from_a_model", "feature_length"}
"""What is compared otherwise than as a whole, or shapes no update."""


class Plan(BaseModel):
    model_config = ConfigDict(frozen=True)

    run_id: Hexadecimal
    config: Config
    """The run's settings, with the coordinator's own paths blanked out."""
    blueprint: Blueprint
    width: int
    """The number of the backbone's features."""
    backbone_sha256: Hexadecimal = ""
    """The hash of the frozen weights. Empty if there are none."""
    starts_from_a_model: bool = False
    """Whether the run has a `model.start_from`, so that what trained a station's last model is no test for it."""
    feature_length: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 1.0
    """Under noise, about how long a row of features is. It is measured on generated scenes, and so tells of nobody."""

    @property
    def commitment(self) -> str:
        """Names the run and all that shapes an answer. Stations sign it, so none can be given a plan of its own."""
        rest = self.model_dump(mode="json", exclude=_BESIDE)
        return storage.fingerprint(rest, changes.binding(self.config))

    def continues(self, earlier: "Plan") -> bool:
        """Whether this is the same run, with no change but those that a restart of its coordinator allows."""
        if self.config.admits_more_classes and set(earlier.blueprint.classes) < set(self.blueprint.classes):
            grown = earlier.blueprint.model_copy(update={"classes": self.blueprint.classes})
            earlier = earlier.model_copy(update={"blueprint": grown})
        ours, theirs = (plan.model_dump(exclude=_BESIDE) for plan in (self, earlier))
        return ours == theirs and changes.fixed(self.config) == changes.fixed(earlier.config)

    def to_json(self) -> str:
        """Defaults are spelled out, so that a plan on a station's disk never changes its meaning."""
        return self.model_dump_json()

    @staticmethod
    def from_json(text: str) -> "Plan":
        try:
            return Plan.model_validate_json(text)
        except ValidationError as error:
            finding = error.errors()[0]
            where = ".".join(str(part) for part in finding["loc"])
            raise InputError(
                f"This station cannot follow the coordinator's plan ({where}: {finding['msg']}). "
                "Install the coordinator's version of fedrs."
            ) from None
