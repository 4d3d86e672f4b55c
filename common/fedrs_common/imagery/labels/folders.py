"""Labelled images in class folders, however they are wrapped or split."""

import os
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from fedrs_common.errors import InputError, quoted
from fedrs_common.imagery.decoding import SUFFIXES
from fedrs_common.imagery.labels import class_folders, masks, roles, tags, unnamed_masks
from fedrs_common.imagery.labels.items import Listing, Unlabelled
from fedrs_common.imagery.rasters import products
from fedrs_common.names import class_key

EXPECTED = "It needs a folder for each class, with that class's images inside, or a CSV of path and label."
_LITTER = {"__macosx", "@eadir", "$recycle.bin", "__pycache__", "thumbs.db", "desktop.ini", "lost+found"}
_SIDECARS = (".xml", ".ovr", ".msk", ".tfw", ".jgw", ".pgw", ".j2w", ".wld", ".prj", ".json", ".txt", ".md", ".csv")
_THUMBNAIL = re.compile(r"(.+)[._-](?:thumb|thumbnail|preview|quicklook)\.\w+", re.IGNORECASE)


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER or name.lower().endswith(_SIDECARS)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def subfolders(root: Path) -> list[Path]:
    if not root.is_dir():
        raise InputError(f"{'Not a folder:' if root.exists() else 'No such folder:'} {root}. {EXPECTED}")
    return sorted(path for path in root.iterdir() if path.is_dir() and not _is_litter(path.name))


def walk(folder: Path, onerror: Callable[[OSError], None] | None = None) -> Iterator[tuple[str, list[str]]]:
    """Each folder, with the names of its files that are not litter. Links to folders are followed, each once."""
    visited = set()
    for parent, folders, files in os.walk(folder, followlinks=True, onerror=onerror):
        real = os.path.realpath(parent)
        folders[:] = [] if real in visited else sorted(name for name in folders if not _is_litter(name))
        if real not in visited:
            yield parent, [name for name in files if not _is_litter(name)]
        visited.add(real)


def files_under(folder: Path) -> list[Path]:
    return sorted(Path(parent, name) for parent, names in walk(folder, _raise) for name in names)


def rasters_at(source: Path) -> list[Path]:
    """Return one file, or the images under a folder and the metadata of its products."""
    return [*filter(is_image, files_under(source)), *products.metadata_in(source)] if source.is_dir() else [source]


def _raise(error: OSError) -> None:
    raise error


def unwrapped(root: Path, class_keys: Collection[str] = ()) -> Path:
    """Go down through folders such as EuroSAT/2750, which hold one folder that holds folders and is not a class."""
    while len(inner := subfolders(root)) == 1 and class_key(inner[0].name) not in class_keys and subfolders(inner[0]):
        root = inner[0]
    return root


def station_folders(root: Path) -> list[Path]:
    """Ready-made folders in natural order, so that client_2 comes before client_10."""

    def natural(folder: Path) -> list[str | int]:
        return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", folder.name)]

    return sorted(subfolders(root), key=natural)


def scan(root: Path, class_keys: Collection[str] = ()) -> Listing:
    listing = named(root, class_keys)
    names = tags.in_folder_names({item.class_name for item in listing.items}, class_keys)
    if several := sorted(name for name, parts in names.items() if len(parts) > 1):
        raise roles.DoubtfulLabelsError(
            f"{root} is multi-label: its folder {quoted(several[0])} names several tags.",
            "multilabel",
            "If those folders are classes, list them in data.classes.",
        )
    return listing


def named(root: Path, class_keys: Collection[str]) -> Listing:
    """Each image under its folder's name, however many tags that holds."""
    top, listing = unwrapped(root, class_keys), Listing()
    images = _images(top, listing)
    _drop_masks(root, images, class_keys, listing)
    _drop_thumbnails(images, class_keys, listing)
    listing.items = class_folders.items(top, images, class_keys, listing.skipped)
    wrappers = [folder for folder in top.parents if folder.is_relative_to(root)]
    listing.skipped += [
        Unlabelled(path, "it is in no class folder") for folder in wrappers for path in _loose_images(folder)
    ]
    listing.skipped.sort(key=lambda skipped: (len(skipped[0].parts), skipped[0].parts))
    return listing


def _loose_images(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if is_image(path) and not _is_litter(path.name) and path.is_file())


def _images(top: Path, listing: Listing) -> dict[str, Path]:
    """In order, by their paths below `top`."""
    files = [path for folder in subfolders(top) for path in files_under(folder)]
    listing.skipped += [(path, "its name does not end as an image's does") for path in files if not is_image(path)]
    depth = len(top.parts)
    return {"/".join(path.parts[depth:]): path for path in _loose_images(top) + files if is_image(path)}


def _folder_names(images: Collection[str]) -> set[str]:
    return {part for name in images for part in name.split("/")[:-1]}


def _drop_masks(root: Path, images: dict[str, Path], class_keys: Collection[str], listing: Listing) -> None:
    """Among classes that the federation lists, and where they are few, masks are only left out."""
    if not (pairs := masks.pairs(images, class_keys)):
        is_listed = any(class_key(name) in class_keys for name in _folder_names(images))
        if not is_listed and (pairs := unnamed_masks.pairs(images)):
            problem = f"{root} looks like a segmentation set, in which {pairs[0].mask} is the mask of {pairs[0].image}."
            raise roles.DoubtfulLabelsError(
                problem, "segment", "If its folders are classes, list them in data.classes."
            )
        return
    listing.skipped += [(images.pop(pair.mask), "its name or its folder's says that it is a mask") for pair in pairs]
    candidates = [name for name in _folder_names(images) if not (roles.side(name) or roles.names_images(name))]
    are_few = len(candidates) > 1 and 2 * len(pairs) < len(images)
    if are_few or any(class_key(name) in class_keys for name in candidates):
        return
    matching = [pair for pair in pairs if pair.image]
    example = f"{matching[0].image} and {matching[0].mask}" if matching else pairs[0].mask
    count = f"{len(matching)} pairs of image and mask" if matching else f"{len(pairs)} masks"
    problem = f"{root} is a segmentation set, with {count}, such as {example}."
    if candidates:
        otherwise = "If its folders are classes, list them in data.classes or move the masks away."
        raise roles.DoubtfulLabelsError(problem, "segment", otherwise)
    raise roles.OtherTaskError(problem, "segment")


def _drop_thumbnails(images: dict[str, Path], class_keys: Collection[str], listing: Listing) -> None:
    small = {
        name for name in _folder_names(images) if roles.names_thumbnails(name) and class_key(name) not in class_keys
    }
    stems = {name.rpartition(".")[0] for name in images}
    for name in list(images):
        beside = _THUMBNAIL.fullmatch(name)
        if not small.isdisjoint(name.split("/")[:-1]) or (beside and beside[1] in stems):
            listing.skipped.append((images.pop(name), "it is a thumbnail"))
