"""What `fedrs inspect` says of tables of samples."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fedrs.datasets.recognition import MODEL_OF_PIXELS, as_toml, encoding_key
from fedrs_common.config.sections import Data
from fedrs_common.dataset import first_look
from fedrs_common.imagery.labels import catalogue, sample_table
from fedrs_common.imagery.labels.sample_table import Table
from fedrs_common.names import class_key, natural


def report(source: Path, tables: Sequence[Table], label_field: str | None, encoding: str) -> dict[str, Any]:
    """Return those parts of the report that a table has."""
    numeric = max((table.numeric_columns() for table in tables), key=len)
    names = [name for name in numeric if class_key(name) != class_key(label_field or "")]
    keys: dict[str, Any] = {
        **encoding_key(encoding),
        **({"label_field": label_field} if label_field else {}),
        "columns": names,
    }
    listings = [sample_table.listing(table.path, Data(**keys)) for table in tables]
    items = [item for listing in listings for item in listing.items]
    spelled = catalogue.class_names(items, {})
    counts = Counter(spelled[item.class_name] for item in items)
    classes = {name: counts[name] for name in sorted(counts, key=natural)}
    findings = [finding for listing in listings for finding in listing.findings]
    if gaps := np.mean(np.concatenate([np.isnan(table.values(names)) for table in tables])):
        findings.append(f"{gaps:.1%} of the values are missing, and are filled from those before and after them")
    if unused := [name for name in tables[0].header if name and name not in names]:
        findings.append(f"These columns are not taken as values: {', '.join(unused)}")
    suggested = first_look.survey_of(tables, names).suggestion()
    keys |= {key: suggested[key] for key in ("scale", "nodata") if key in suggested}
    text = as_toml({"path": str(source.resolve()), "classes": list(classes)}, keys)
    if source.is_dir() and tables[0].path.parent != source:
        text += f'\n[stations]\npartition = "folders"\ncount = {len(tables)}\n'
    return {
        "images": len(items),
        "columns": names,
        "classes": classes,
        "split": dict(Counter(item.side for item in items if item.side)),
        "findings": findings,
        "suggested_config": text + MODEL_OF_PIXELS,
    }
