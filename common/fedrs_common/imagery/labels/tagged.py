"""Images with any number of classes each, for `multilabel`."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from fedrs_common.errors import InputError, quoted
from fedrs_common.imagery.labels import folders, label_table, roles, tags
from fedrs_common.imagery.labels.items import Item, Listing, Unlabelled, dealt_by_rarest, nfc
from fedrs_common.imagery.labels.label_table import Entry
from fedrs_common.names import class_key


def in_folders(root: Path, class_keys: Collection[str]) -> Listing:
    """A folder such as forest+water names the tags of its images."""
    found = folders.named(root, class_keys)
    parts = tags.in_folder_names({item.class_name for item in found.items}, class_keys, multilabel=True)
    return _finished(replace(found, items=[replace(item, tags=parts[item.class_name]) for item in found.items]), root)


def in_table(table: Path, encoding: str, class_keys: Collection[str]) -> Listing:
    """An image has the tags of all of its rows. One with none shows none of the classes."""
    found, folder = label_table.read(table, encoding, class_keys, multilabel=True), table.parent
    label_table.refuse_masks(table, found.entries)
    listing, rows = Listing(skipped=found.skipped), defaultdict[str, list[Entry]](list)
    # A competition keeps the labels of its test side to itself.
    labelled_sides = {entry.side for entry in found.entries if entry.tags}
    for entry in found.entries:
        where = f"line {entry.line} of {table.name}"
        blanks = [tag for tag in entry.tags if roles.names_no_label(tag) and class_key(tag) not in class_keys]
        if entry.file is None:
            listing.skipped.append(
                (folder / entry.written.replace("\\", "/"), f"{where} names it, and it does not exist")
            )
        elif blanks and len(blanks) == len(entry.tags):
            reason = f"{where} says {quoted(blanks[0])}. {roles.UNLESS_LISTED}"
            listing.skipped.append(Unlabelled(folder / entry.file, reason))
        elif entry.side not in labelled_sides:
            listing.skipped.append(Unlabelled(folder / entry.file, f"{where} gives it no label, like all on its side"))
        else:
            rows[entry.file].append(entry._replace(tags=tuple(tag for tag in entry.tags if tag not in blanks)))
    at_spaces = (
        entry.labels[0] for entry in found.entries if entry.tags[1:] and entry.labels == (" ".join(entry.tags),)
    )
    if not class_keys and (example := next(at_spaces, None)):
        listing.findings.append(f"{quoted(example)} is read as several tags. If it is one, list all in data.classes")
    is_split = labelled_sides != {"train"} or all(entry.side == "train" for entry in found.entries)
    for file, (first, *others) in sorted(rows.items()):
        if other := next((entry for entry in others if entry.side != first.side), None):
            raise InputError(
                f"{table}, line {other.line}: {other.written} is on the {other.side} side here and on the "
                f"{first.side} side above. Keep one."
            )
        own = tuple(sorted({tag for entry in (first, *others) for tag in entry.tags}))
        listing.items.append(Item("", nfc(file), folder / file, side=first.side if is_split else None, tags=own))
    return _finished(listing, table)


def _finished(listing: Listing, source: Path) -> Listing:
    if listing.items and all(len(item.class_names) == 1 for item in listing.items):
        example = quoted(listing.items[0].class_names[0])
        listing.findings.append(
            f"Every image of {source} has one label, such as {example}. If that is several, "
            "part them with semicolons. If not, data.task = 'classify' suits it better"
        )
    return replace(listing, items=dealt_by_rarest(listing.items))
