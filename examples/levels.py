"""Normalise each pressure level of some packed NetCDF files, weighting by latitude."""

import tempfile
from pathlib import Path

import numpy as np
import xarray as xr

import fastnorm as fn

rng = np.random.default_rng(0)
grid = {"level": [250, 500, 850], "lat": np.linspace(-88, 88, 45), "lon": np.arange(0, 360, 4)}
packing = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 250.0, "_FillValue": -32768}
area = np.cos(np.deg2rad(xr.DataArray(grid["lat"], {"lat": grid["lat"]})))
over = "time", "lat", "lon"

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    for year in 2020, 2021, 2022:
        time = xr.date_range(str(year), periods=12, freq="MS")
        noise = xr.DataArray(rng.normal(0, 3, (12, 3, 45, 90)), {"time": time, **grid})
        air = (noise + 180 + noise.level / 10 + 30 * area).rename("air")
        air.to_netcdf(folder / f"air_{year}.nc", encoding={"air": packing | {"zlib": True}})

    s = fn.stats(folder / "air_*.nc", over, weights=area)
    print(s.to_frame())
    fn.fit.standard(s).apply(folder / "air_*.nc", folder / "scaled.nc")

    scaled = xr.load_dataarray(folder / "scaled.nc")
    assert scaled.sizes["time"] == 36
    assert np.allclose(scaled.weighted(area).std(over), 1)
