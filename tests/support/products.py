"""Small products, laid out and named as they are delivered, on the grid of `write_raster`."""

import json

import numpy as np

from tests.support.images import write_raster

SENTINEL_2 = {10: "B02 B03 B04 B08 AOT", 20: "B01 B02 B03 B04 B05 B06 B07 B8A B11 B12 SCL", 60: "B01 B02 B09 SCL"}
REFLECTANCES = {"blue": 0.05, "green": 0.08, "red": 0.11, "nir": 0.4, "swir16": 0.25, "swir22": 0.15}
_SENTINEL_ROLES = dict(zip(("B02", "B03", "B04", "B08", "B11", "B12"), REFLECTANCES, strict=True))
_LANDSAT_BANDS = {7: [1, 2, 3, 4, 5, 7], 8: [2, 3, 4, 5, 6, 7]}
SIDE_M = 960


def layer(path, value, metres, dtype="uint16"):
    side = SIDE_M // metres
    return write_raster(path, np.broadcast_to(value, (1, side, side)).astype(dtype), pixel_m=metres)


def overcast(metres, clear, cloud):
    """The upper quarter is cloud."""
    return np.where(np.arange(SIDE_M // metres)[:, None] < SIDE_M // metres // 4, cloud, clear)


def write_safe(folder, day="20230601", offset=-1000):
    """With `REFLECTANCES` in the finest file of each band, and other values in the coarser ones."""
    root = folder / f"S2A_MSIL2A_{day}T100031_N0509_R122_T32TNR_{day}T140000.SAFE"
    seen = set()
    for metres, names in SENTINEL_2.items():
        for name in names.split():
            path = root / f"GRANULE/L2A_T32TNR/IMG_DATA/R{metres}m/T32TNR_{day}T100031_{name}_{metres}m.tif"
            stored = 10_000 * REFLECTANCES.get(_SENTINEL_ROLES.get(name), 0.3) - offset + 999 * (name in seen)
            layer(path, overcast(metres, 4, 9) if name == "SCL" else round(stored), metres)
            seen.add(name)
    layer(root / "GRANULE/L2A_T32TNR/QI_DATA/MSK_DETFOO_B02.tif", 1, 10, "uint8")
    offsets = "".join(f'<BOA_ADD_OFFSET band_id="{n}">{offset}</BOA_ADD_OFFSET>' for n in range(13) if offset)
    (root / "MTD_MSIL2A.xml").write_text(f"<Product>{offsets}</Product>")
    return root


def write_landsat(folder, mission, day="20230601"):
    name = f"L{'E' if mission == 7 else 'C'}0{mission}_L2SP_193028_{day}_20240101_02_T1"
    contents, factors = {"FILE_NAME_QUALITY_L1_PIXEL": f"{name}_QA_PIXEL.TIF"}, {}
    for number, value in ({1: 0.02} | dict(zip(_LANDSAT_BANDS[mission], REFLECTANCES.values(), strict=True))).items():
        contents[f"FILE_NAME_BAND_{number}"] = f"{name}_SR_B{number}.TIF"
        factors |= {f"REFLECTANCE_MULT_BAND_{number}": "2.75e-05", f"REFLECTANCE_ADD_BAND_{number}": "-0.2"}
        layer(folder / name / f"{name}_SR_B{number}.tif", round((value + 0.2) / 2.75e-5), 30)
    layer(folder / name / f"{name}_QA_PIXEL.tif", overcast(30, 21824, 22280), 30)
    groups = {
        "PRODUCT_CONTENTS": contents,
        "IMAGE_ATTRIBUTES": {"DATE_ACQUIRED": f"{day[:4]}-{day[4:6]}-{day[6:]}"},
        "LEVEL2_SURFACE_REFLECTANCE_PARAMETERS": factors,
    }
    (folder / name / f"{name}_MTL.json").write_text(json.dumps({"LANDSAT_METADATA_FILE": groups}))
    return folder / name
