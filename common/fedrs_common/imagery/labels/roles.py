"""Names that say what files are for, and not what they show: images, masks, thumbnails, unlabelled, train."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import takewhile

from fedrs_common.errors import InputError
from fedrs_common.imagery.labels.items import SIDES, Side


def vocabulary(text: str) -> frozenset[str]:
    return frozenset(text.split())


_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+")
_SIDES: dict[str, Side] = {
    **SIDES,
    "trainval": "train",
    **dict.fromkeys(("tests", "holdout", "heldout"), "test"),
    **dict.fromkeys(("validate", "dev", "eval", "evaluation"), "val"),
}
_IMAGES = vocabulary("image images img imgs imagery jpegimages pictures photos")
_MASKS = vocabulary("mask masks label labels annotation annotations gt gts groundtruth segmentation segmentations")
# These can be classes too: roofs have tiles, and radar has targets. Only the company that they keep tells.
MAYBE_IMAGES = _IMAGES | vocabulary("chips tiles patches scenes rasters data rgb sat src source input inputs raw")
MAYBE_MASKS = _MASKS | vocabulary("ann anns anno annot lbl msk seg segs truth target targets reference")
_THUMBNAILS = vocabulary("thumb thumbs thumbnail thumbnails preview previews quicklook quicklooks")
_UNLABELLED = vocabulary(
    "unlabelled unlabeled unlabel nolabel nolabels notlabelled notlabeled nonlabelled nonlabeled withoutlabel "
    "withoutlabels tolabel tobelabelled tobelabeled unsorted tosort unannotated unclassified uncategorised "
    "uncategorized unassigned untagged noclass todo"
)
_MISSING = vocabulary("na n/a #n/a <na> nan null \\n ? ?? ??? - -- #ref! #value! #name?")
_FILLERS = _IMAGES | vocabulary("set data dataset split dir folder files all png jpg jpeg tif tiff")

UNLESS_LISTED = "If it is a class, list it in data.classes"


class OtherTaskError(InputError):
    """The labels are those of another `data.task`."""

    def __init__(self, problem: str, task: str, otherwise: str = "") -> None:
        super().__init__(f"{problem} Set data.task = {task!r}. {otherwise}".strip())
        self.task = task


class DoubtfulLabelsError(OtherTaskError):
    """Names look like something other than classes. A federation that lists them as classes settles the doubt."""


def words(name: str) -> list[str]:
    return [word.casefold() for word in _WORD.findall(unicodedata.normalize("NFKC", name))]


def shared_start(names: Sequence[Sequence[str]]) -> int:
    """Count the first words or parts that all the names have in common."""
    return len(list(takewhile(lambda parts: len(set(parts)) == 1, zip(*names, strict=False))))


def _core(name: str) -> str:
    """What is left of a name such as train_masks_2 without its numbers, its side and the fillers."""
    return "".join(word for word in words(name) if not (word in _FILLERS or word in _SIDES or word.isdecimal()))


def side(name: str) -> Side | None:
    """Return the side of a split that a name such as train, Test_Set or val-images stands for."""
    core = "".join(word for word in words(name) if word not in _FILLERS)
    return _SIDES.get(core.removesuffix("set"))


def names_images(name: str) -> bool:
    """Whether it says only that there are images. Numbered ones, such as image_1, may be classes."""
    if _core(name) in ("labelled", "labeled"):
        return True
    return not _core(name) and not _IMAGES.isdisjoint(words(name)) and not any(map(str.isdecimal, name))


def names_masks(name: str) -> bool:
    """Numbered ones, such as label_1, may be classes."""
    return _core(name) in _MASKS and not any(map(str.isdecimal, name))


def names_thumbnails(name: str) -> bool:
    return _core(name) in _THUMBNAILS


def names_no_label(name: str) -> bool:
    return _core(name) in _UNLABELLED or name.casefold() in _MISSING
