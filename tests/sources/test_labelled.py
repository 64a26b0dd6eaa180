"""xarray, NetCDF and the CF conventions."""

import io
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastnorm as fn
from fastnorm import cli

xr, netCDF4, h5py, zarr = map(pytest.importorskip, ["xarray", "netCDF4", "h5py", "zarr"])
PACKED = np.array([1000, 2000, -32768], "i2")
PACKING = {"scale_factor": 0.01, "add_offset": 273.15, "_FillValue": -32768}
AXES = "time", "lat", "lon"
# As many times as latitudes, so that matching by position would pass unnoticed.
COORDS = {
    "time": pd.date_range("2020", periods=6),
    "level": [500, 850, 1000],
    "lat": np.linspace(-75, 75, 6),
    "lon": np.arange(5.0),
}
VALUES = np.random.default_rng(0).normal(250, 9, (6, 3, 6, 5)) + 20 * np.arange(3)[:, None, None]
AIR = xr.DataArray(VALUES, COORDS, name="air", attrs={"units": "K", "long_name": "temperature"})
AIR = AIR.assign_coords(height=("level", [5.5, 1.5, 0.1]))
Z = (AIR - AIR.mean(AXES)) / AIR.std(AXES)
WEIGHTS = np.cos(np.deg2rad(AIR.lat + 10))
SHUFFLED = AIR.isel(level=[2, 0, 1]).transpose("lon", "time", "lat", "level")


@pytest.fixture(autouse=True)
def small_slabs(monkeypatch, tmp_path):
    monkeypatch.setattr("fastnorm.sources.formats.arrays.stored.SLAB_BYTES", 1500)
    monkeypatch.setattr("fastnorm.sources.formats.arrays.hdf5._SMALLEST_CHUNK", 0)
    monkeypatch.setattr("fastnorm.sources.formats.arrays.stored._TABLE_VALUES", 50)
    monkeypatch.chdir(tmp_path)


def saved(array, name, **options):
    if name.endswith("zarr"):
        array.to_dataset().to_zarr(name, consolidated=False, **options)
    else:
        array.to_dataset().assign_attrs(title="run 7").to_netcdf(name, **options)
    return name


def loaded(name):
    options = {"consolidated": False} if name.endswith("zarr") else {"engine": "netcdf4"}
    return xr.load_dataset(name, **options)


FORMS = {
    "memory": lambda x: x,
    "dask": lambda x: x.chunk(time=4, level=2),
    "lazy": lambda x: xr.open_dataarray(saved(x, f"{x.dims[0]}.nc")),
}


@pytest.fixture(params=FORMS)
def form(request):
    return FORMS[request.param]


def test_packing_is_decoded_wherever_it_stands():
    zarr.create_array("x.zarr", data=PACKED, attributes=PACKING)
    raw = xr.DataArray(PACKED, name="t", attrs=PACKING)
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("t", data=PACKED).attrs.update(PACKING)
    names = ["x.h5", "x.zarr", saved(raw, "4.nc"), saved(raw, "3.nc", format="NETCDF3_CLASSIC")]
    names += [saved(raw, f"{version}.zarr", zarr_format=version) for version in (2, 3)]
    with h5py.File("x.h5") as file, netCDF4.Dataset("3.nc") as classic:
        opened = file["t"], zarr.open("x.zarr"), zarr.open("2.zarr")["t"], classic["t"]
        for data in *names, *opened, raw, raw.chunk(2):
            s = fn.stats(data)
            assert (s.count(), s.mean()) == (2, pytest.approx(288.15))
    for name in names:
        fn.fit.minmax(name).apply(name, "y.npy", overwrite=True)
        assert_array_equal(np.load("y.npy"), [0, 1, np.nan])


def test_fill_values_of_floats():
    raw = xr.DataArray(
        np.float32([1, -999.9, 3]), name="t", attrs={"_FillValue": np.float32(-999.9)}
    )
    for name in saved(raw, "x.nc"), saved(raw, "x.zarr"):
        assert fn.stats(name).min() == 1
    assert fn.stats(zarr.open("x.zarr")["t"]).min() == 1
    with netCDF4.Dataset("unwritten.nc", "w") as file:
        file.createDimension("x", 9)
        file.createVariable("t", "f4", "x")[:2] = [1, 3]
    assert fn.stats("unwritten.nc").max() == 3
    zarr.create_array("zeros.zarr", data=np.arange(3))  # whose fill value, 0, is no gap
    assert fn.stats("zeros.zarr").count() == 3


def test_features_are_matched_by_name_and_label(form):
    t = fn.fit.standard(form(AIR), AXES)
    assert_allclose(t.center, AIR.mean(AXES))
    result = t(given := form(SHUFFLED))
    assert (result.chunks is None) == (given is SHUFFLED)
    assert (result.name, result.attrs) == ("air", {"long_name": "temperature"})
    xr.testing.assert_allclose(result, Z.sel(level=SHUFFLED.level).transpose(*SHUFFLED.dims))
    xr.testing.assert_allclose(t.inverse(result), SHUFFLED)
    xr.testing.assert_allclose(fn.standardize(given, AXES), result)
    for part in {"level": [1000, 500]}, {"level": 850}, {"time": "2020-01-02", "lon": 1}:
        xr.testing.assert_allclose(t(given.sel(part)), result.sel(part))
    xr.testing.assert_allclose(t(AIR.expand_dims(member=2, axis=2)).isel(member=1), Z)
    assert_allclose(t(VALUES), Z)


def test_statistics_merge_and_save_with_their_labels(form):
    s = fn.stats(form(AIR), ["time", "lat"]) + fn.stats(form(SHUFFLED), ["time", "lat"])
    s.save(file := io.BytesIO())
    s = pickle.loads(pickle.dumps(fn.load(io.BytesIO(file.getvalue())))).update(SHUFFLED)
    xr.testing.assert_allclose(s.to_xarray()["std"], AIR.std(["time", "lat"]).drop_vars("height"))
    assert s.to_frame().loc[(850, 2.0), "count"] == 108
    assert_allclose(fn.quantiles(form(SHUFFLED), 0.5, AXES), SHUFFLED.median(AXES))


def test_weights_are_matched_by_name_and_label(form):
    parts = AIR[:2], SHUFFLED.isel(time=slice(2, None))
    files = [saved(part, f"{i}.nc") for i, part in enumerate(parts)]
    for data in form(AIR), iter(parts), files:
        s = fn.stats(data, AXES, weights=WEIGHTS[::-1])
        assert_allclose(s.mean(), AIR.weighted(WEIGHTS).mean(AXES))
        assert_allclose(s.std(), AIR.weighted(WEIGHTS).std(AXES))


def test_whitening_replaces_its_dimensions(form):
    t = fn.fit.whiten(form(AIR), AXES, method="pca")
    z = t(form(SHUFFLED))
    assert z.dims == ("time", "component", "lat", "lon")
    assert_allclose(z, t(VALUES))
    xr.testing.assert_allclose(t.inverse(z), AIR.drop_vars("height"))
    t.apply(saved(SHUFFLED, "x.nc"), "z.nc")
    xr.testing.assert_allclose(loaded("z.nc")["air"], z)


@pytest.mark.parametrize("to", ["y.nc", "y.zarr", "y.h5"])
@pytest.mark.parametrize("suffix", ["nc", "zarr"])
def test_apply_keeps_what_still_holds(suffix, to):
    storage = {"zlib": True, "chunksizes": (2, 2, 4, 3)} if suffix == "nc" else {}
    packing = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 270.0, "_FillValue": -32768}
    for i in 0, 3:
        saved(AIR[i : i + 3], f"x{i}.{suffix}", encoding={"air": packing | storage})
    t = fn.fit.standard(f"x?.{suffix}", AXES)
    t.apply(f"x?.{suffix}", to)
    t.apply(f"x?.{suffix}", to, overwrite=True)
    result = loaded(to)
    xr.testing.assert_allclose(result["air"], Z, atol=2e-3)
    assert result["air"].attrs == {"long_name": "temperature"}
    assert result["air"].encoding.get("zlib", to == "y.zarr")
    assert suffix == "zarr" or result.attrs == {"title": "run 7"}
    assert_allclose(fn.stats(to, AXES).std(), 1)


def test_a_result_is_not_saved_in_the_packing_of_its_source():
    x = xr.load_dataarray(saved(xr.DataArray(PACKED, name="t", attrs=PACKING), "x.nc"))
    assert_allclose(loaded(saved(fn.rescale(x) / 1000, "y.nc"))["t"], [0, 1e-3, np.nan])
    assert "scale_factor" not in fn.rescale(x).encoding


def test_a_lazy_array_is_streamed(monkeypatch):
    monkeypatch.setattr("fastnorm.sources.formats.arrays.stored.SLAB_BYTES", 2**18)
    with xr.open_dataarray(saved(xr.DataArray(np.ones((2**18, 8)), name="x"), "x.nc")) as lazy:
        fn.stats(lazy)
        tracemalloc.start()
        assert fn.stats(lazy).count()[0] == 2**18
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < lazy.nbytes / 2


def test_the_command_line_takes_names(capsys):
    cli.main(["stats", saved(AIR, "x.nc"), "--axis", *AXES])
    assert capsys.readouterr().out.splitlines()[2].split()[:2] == ["level=850", "180"]


def test_errors():
    t = fn.fit.standard(AIR, AXES)
    xr.Dataset({"air": AIR, "wind": AIR}).to_netcdf("two.nc")
    other = saved(AIR.assign_coords(lon=AIR.lon + 1), "other.nc")
    with open(saved(AIR, "cut.nc", format="NETCDF3_CLASSIC"), "r+b") as file:
        file.truncate(3000)
    for call, message in [
        (lambda: fn.stats(AIR, "depth"), "axis is 'depth', but the data has the dimensions"),
        (lambda: fn.stats(VALUES, "time"), "no names for its dimensions"),
        (lambda: t(AIR.assign_coords(level=[1, 2, 3])), "there is no level=1 in the fitted data"),
        (lambda: t(AIR.rename(level="z")), "but 'level' was fitted"),
        (lambda: fn.stats([AIR, AIR[:, :2]], AXES), "there is no level=1000 in this data"),
        (lambda: fn.whiten(AIR, AXES) + fn.fit.whiten(AIR, AXES)(AIR[:, :2]), "no level=1000"),
        (lambda: fn.stats(AIR, AXES, weights=WEIGHTS[1:]), "no lat=-75.0 in the weights"),
        (lambda: fn.stats(AIR, AXES, weights=WEIGHTS.rename(lat="y")), "the dimension 'y'"),
        (lambda: fn.fit.log(AIR - 270, AXES), "feature level=500 has the value"),
        (lambda: t.apply("two.nc", "y.nc"), r"pass dataset= as one of \['air', 'wind'\]"),
        (lambda: t.apply(other, "two.nc", overwrite=True), "'wind', which would be lost"),
        (lambda: t.apply([saved(AIR, "x.nc"), other], "y.nc"), "coordinates for 'lon' differ"),
        (lambda: fn.stats("cut.nc"), "cut.nc: it is truncated"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
