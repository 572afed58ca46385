from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import jaxca
from jaxca import InputError
from jaxca.cli import catalog

HEADER = "ncols 4\nnrows 2\nNODATA_value -9\n"


def test_a_study_file_runs_on_the_map_of_its_rasters(jaxca_command):
    Path("study").mkdir()
    Path("study/start.asc").write_text(f"{HEADER}1 0 -9 0\n-9 0 -9 0\n")
    Path("study/spread.toml").write_text(
        '[model]\nrule = "threshold:1"\nneighborhood = "von-neumann"\n'
        'mask = "start.asc:data"\ninitial = "start.asc"\n'
    )
    jaxca_command("run study/spread.toml --time 3 --observe state --out run.nc")
    with xr.open_dataset("run.nc") as result:
        expected = [[1, 1, np.nan, 0], [np.nan, 1, np.nan, 0]]
        np.testing.assert_array_equal(result["state"][0, -1], expected)
    refusal = jaxca_command("run voter --mask study/start.asc", status=2).err
    assert "start.asc:nonzero" in refusal


def test_settings_describe_each_space(tmp_path):
    raster = tmp_path / "rates.asc"
    raster.write_text(f"{HEADER}1,5 0 -9 2\n-9 1 -9 0\n")
    masked = catalog.build(
        {"rule": "contact", "mask": f"{raster}:nonzero", "infection": str(raster)}
    )
    assert masked.rule.infection.values.tolist() == [1.5, 2, 1]
    assert masked.space.grid.boundary == "open"
    cylinder = catalog.build({"rule": "voter", "boundary": "open, periodic"})
    assert cylinder.space.boundaries == ("open", "periodic")
    mixed = catalog.build({"rule": "sir", "neighborhood": "well-mixed", "size": "1000"})
    assert mixed.space == jaxca.WellMixed(1000)
    with pytest.raises(InputError, match="boundary cannot go with a well-mixed population"):
        catalog.build({"rule": "sir", "neighborhood": "well-mixed", "boundary": "open"})
    with pytest.raises(InputError, match="size cannot go with a mask"):
        catalog.build({"rule": "sir", "mask": f"{raster}:data", "size": 9})
