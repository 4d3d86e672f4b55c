"""VRTs that name VRTs, read in a process whose memory and time are capped."""

import numpy as np
import pytest

from tests.support.capped import capped
from tests.support.images import write_raster

pytestmark = pytest.mark.slow

READ = """
from fedrs_common.imagery import decoding
from fedrs_common.imagery.rasters import vrt
"""
FILES_AND_SUM = "(len(vrt.sources(path)), int(decoding.decode(path).values.sum()))"


def tower(folder, height, mentions=1, bands=1):
    """Each band of each VRT names the VRT below it so many times. The lowest names a raster of 16 ones a band."""
    below = write_raster(folder / "tile.tif", np.ones((bands, 4, 4), np.uint16))
    for level in range(height):
        named = f'<SourceFilename relativeToVRT="1">{below.name}</SourceFilename>'
        content = ""
        for band in range(1, bands + 1):
            source = f"<SimpleSource>{named}<SourceBand>{band}</SourceBand></SimpleSource>"
            content += f'<VRTRasterBand dataType="UInt16" band="{band}">{source * mentions}</VRTRasterBand>'
        below = folder / f"{level}.vrt"
        below.write_text(f'<VRTDataset rasterXSize="4" rasterYSize="4">{content}</VRTDataset>')
    return below


def test_vrts_of_many_bands_nest_at_no_cost(tmp_path):
    assert capped(READ, FILES_AND_SUM, tower(tmp_path, 8, bands=13)) == ["(8, 208)"]


def test_vrts_that_multiply_their_sources_are_read_up_to_a_limit(tmp_path):
    towers = tower(tmp_path / "a", 4, mentions=10), tower(tmp_path / "b", 8, mentions=10), tower(tmp_path / "c", 10)
    within, too_wide, too_high = capped(READ, FILES_AND_SUM, *towers)
    assert within == "(4, 16)"
    assert "past the limit of 10,000 repeated sources" in too_wide
    assert "under more than 8" in too_high


def test_xml_that_nests_or_expands_without_end_is_refused(tmp_path):
    (deep := tmp_path / "deep.vrt").write_text(f"<VRTDataset>{'<a>' * 100_000}{'</a>' * 100_000}</VRTDataset>")
    tenfold = (f"<!ENTITY e{n + 1} '" + f"&e{n};" * 10 + "'>" for n in range(11))
    entities = "<!ENTITY e0 'text'>" + "".join(tenfold)
    (swelling := tmp_path / "swelling.vrt").write_text(f"<!DOCTYPE a [{entities}]><VRTDataset>&e11;</VRTDataset>")
    nested, expanded = capped(READ, FILES_AND_SUM, deep, swelling)
    assert "past the limit of 32 levels" in nested
    assert "amplification" in expanded
