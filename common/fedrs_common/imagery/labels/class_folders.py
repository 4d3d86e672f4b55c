"""Which folders of a tree are its classes, and which are wrappers or the sides of a ready-made split."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from fedrs_common.errors import InputError, quoted
from fedrs_common.imagery.labels import roles
from fedrs_common.imagery.labels.items import Item, Side, Unlabelled, nfc
from fedrs_common.names import class_key

Skipped = list[tuple[Path, str]]

_STANDS_IN = roles.vocabulary("unknown none dummy all")


@dataclass
class _Folder:
    """One that holds images, at any depth."""

    path: Path
    own: list[Path] = field(default_factory=list)
    inner: dict[str, "_Folder"] = field(default_factory=dict)
    below: list[Path] = field(default_factory=list)
    """The folder's own images and those of all folders in it, in order."""


def items(top: Path, images: Mapping[str, Path], class_keys: Collection[str], skipped: Skipped) -> list[Item]:
    """Label `images`, whose keys are their paths below `top`, and add those that are in no class to `skipped`."""
    folder = _unwrapped(_tree(top, images), class_keys, skipped)
    sides = _sides(folder, class_keys)
    if not sides:
        return _split_within_classes(_labelled(folder, None, class_keys, skipped))
    skipped += [Unlabelled(path, "it is in no class folder") for path in folder.own]
    found: list[Item] = []
    for name, side in sides.items():
        inner = _unwrapped(folder.inner[name], class_keys, skipped, is_side=True)
        found += _labelled(inner, side, class_keys, skipped)
    # With no labels on the other side, as in a competition, something must still be held out.
    is_split = any(item.side != "train" for item in found)
    return found if is_split else [replace(item, side=None) for item in found]


def _tree(top: Path, images: Mapping[str, Path]) -> _Folder:
    root = _Folder(top)
    for name, path in images.items():
        folder = root
        for part in name.split("/")[:-1]:
            folder = folder.inner.get(part) or folder.inner.setdefault(part, _Folder(folder.path / part))
            folder.below.append(path)
        folder.own.append(path)
    return root


def _unlisted(names: Iterable[str], class_keys: Collection[str]) -> list[str]:
    return [name for name in names if class_key(name) not in class_keys]


def _unwrapped(folder: _Folder, class_keys: Collection[str], skipped: Skipped, *, is_side: bool = False) -> _Folder:
    """Drop the unlabelled folders, and go down through what then stands alone and is no class, such as images/."""
    while True:
        for name in filter(roles.names_no_label, _unlisted(folder.inner, class_keys)):
            reason = f"its folder {quoted(name)} says that it has no label. {roles.UNLESS_LISTED}"
            skipped += [Unlabelled(path, reason) for path in folder.inner.pop(name).below]
        if len(folder.inner) != 1 or not _unlisted(folder.inner, class_keys):
            return folder
        ((name, inner),) = folder.inner.items()
        # An empty folder beside it is a class with no images, which shows that this is a class too.
        has_company = any(path.is_dir() and not any(path.iterdir()) for path in folder.path.glob("[!.]*"))
        is_wrapper = len(inner.inner) >= (1 if is_side else 2) and not has_company
        if not (is_wrapper or (inner.inner and roles.names_images(name))):
            return folder
        skipped += [Unlabelled(path, "it is in no class folder") for path in folder.own]
        folder = inner


def _sides(folder: _Folder, class_keys: Collection[str]) -> dict[str, Side]:
    """Return the side of each folder in a ready-made split, or none if there is no such split."""
    sides = {name: side for name in _unlisted(folder.inner, class_keys) if (side := roles.side(name))}
    others = [name for name in folder.inner if name not in sides]
    if not sides or not others:
        return sides
    # Trains can be seen from above, so one such name among others is a class, unless it alone holds several folders.
    is_pair = "train" in sides.values() and len(set(sides.values())) > 1
    stands_out = any(len(folder.inner[name].inner) > 1 for name in sides) and not any(
        folder.inner[name].inner for name in others
    )
    if is_pair or stands_out:
        raise InputError(
            f"{folder.path} has a ready split, and {quoted(others[0])} is on neither side of it. Move it in or away."
        )
    return {}


def _labelled(folder: _Folder, side: Side | None, class_keys: Collection[str], skipped: Skipped) -> list[Item]:
    skipped += [Unlabelled(path, "it is in no class folder") for path in folder.own]
    found, depth, prefix = [], len(folder.path.parts), f"{side}/" if side else ""
    for name, inner in folder.inner.items():
        # Loaders that demand a class folder have people put unlabelled images in test/test/ or test/unknown/.
        stands_in = side and len(folder.inner) == 1 and (roles.side(name) or name.casefold() in _STANDS_IN)
        holds_all = len(folder.inner) == 1 and name.casefold() in roles.MAYBE_IMAGES
        if (stands_in or holds_all or roles.names_images(name)) and class_key(name) not in class_keys:
            reason = f"its folder {quoted(name)} names no class. {roles.UNLESS_LISTED}"
            skipped += [Unlabelled(path, reason) for path in inner.below]
        else:
            found += [Item(nfc(name), nfc(prefix + "/".join(p.parts[depth:])), p, side=side) for p in inner.below]
    return found


def _split_within_classes(found: list[Item]) -> list[Item]:
    """Keep the split of CLASS/train/ and CLASS/test/, if every image is on a side of it."""
    places = [item.name.split("/")[1] if item.name.count("/") > 1 else "" for item in found]
    sides = {place: roles.side(place) for place in set(places)}
    if None in sides.values() or "train" not in sides.values() or len(set(sides.values())) < 2:
        return found
    return [replace(item, side=sides[place]) for item, place in zip(found, places, strict=True)]
