"""The advice as a GeoPackage for QGIS, with a layer `check` and a layer `label`."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import shapely

from fedrs.reviewing.advice import Advised
from fedrs.reviewing.samples import Sample
from fedrs_common import outputs
from fedrs_common.imagery.labels.chips.base import Labels
from fedrs_common.imagery.labels.chips.chip import Window
from fedrs_common.imagery.labels.chips.vectors import Vectors
from fedrs_common.imagery.rasters import globe


def write(advised: Sequence[Advised], labels: Labels, crs: str, out: Path) -> None:
    with tempfile.TemporaryDirectory(prefix="fedrs-") as scratch:  # GDAL would take a draft's name amiss.
        whole = Path(scratch, "review.gpkg")
        for name in ("check", "label"):
            own = [one for one in advised if one.row.advice == name]
            shapes = np.array([_shape(one.sample, labels, crs) for one in own], object)
            texts = {key: [getattr(one.row, key) for one in own] for key in ("label", "predicted", "place")}
            fields = {"rank": np.arange(1, len(own) + 1), **{key: np.array(texts[key], object) for key in texts}}
            fields |= {"doubt": np.array([one.row.doubt for one in own], float)} if name == "check" else {}
            kinds = {shape.geom_type.removeprefix("Multi") for shape in shapes} or {"Polygon"}
            kind = f"Multi{kinds.pop()}" if len(kinds) == 1 and "GeometryCollection" not in kinds else "Unknown"
            layout = {"layer": name, "crs": crs, "geometry_type": kind, "promote_to_multi": kind != "Unknown"}
            pyogrio.raw.write(whole, shapely.to_wkb(shapes), [*fields.values()], [*fields], **layout)
        with outputs.replacing(out) as draft:
            shutil.copyfile(whole, draft)


def _shape(sample: Sample, labels: Labels, crs: str) -> Any:
    if isinstance(labels, Vectors) and sample.feature is not None:
        return shapely.union_all(labels.shapes[labels.features == sample.feature])
    assert isinstance(sample.item.chip, Window)
    assert sample.box
    plot = sample.item.chip.scene.plot.part(sample.box)
    return shapely.convex_hull(shapely.multipoints(globe.projected(plot.corners(), plot.frame, crs).T))
