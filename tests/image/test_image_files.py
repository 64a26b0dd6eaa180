"""Image files, read as they are."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastnorm as fn
from fastnorm import cli
from fastnorm.image import Normalization, Recipe
from tests import awkward

Image, ImageOps = map(pytest.importorskip, ["PIL.Image", "PIL.ImageOps"])
codecs, tifffile = map(pytest.importorskip, ["imagecodecs", "tifffile"])
RGB = awkward.values((18, 20, 3), "u1")


@pytest.fixture(autouse=True)
def in_a_new_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def pixels(source, white=255, **options):
    return Recipe(normalization=Normalization(white=white), **options)(source)


def test_a_folder_of_images(tmp_path):
    (tmp_path / "cats").mkdir()
    images = [awkward.values((9 + i, 12, 3), "u1", i) for i in range(9)]
    images[3][..., 1:] = images[3][..., :1]
    for i, x in enumerate(images):
        Image.fromarray(x[..., 0] if i == 3 else x).save(f"cats/{i}.png")
    for name in "._0.png", "labels.txt":
        (tmp_path / "cats" / name).write_text("not an image")
    assert_allclose(fn.image.stats(tmp_path).std(), fn.image.stats(images).std())
    cli.main(["fit", "robust", "cats", "-o", "t.npz"])
    assert_array_equal(fn.load("t.npz").center, np.median(np.concatenate(images), (0, 1)))
    recipe = fn.image.preset("inception", train=True, size=5)
    recipe.apply(tmp_path, "out.npy", rng=1)
    for result in recipe(tmp_path, rng=1), np.load("out.npy"):
        assert_array_equal(result, recipe(images, rng=1))


def test_links_odd_suffixes_and_odd_folders(tmp_path):
    for name in "elsewhere/a.jfif", "data/x.png/b.avif", "data/c.JPG":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(RGB).save(name)
    os.symlink(tmp_path / "elsewhere", "data/linked")
    os.symlink(tmp_path / "data", "data/x.png/loop")
    assert fn.image.stats("data").count()[0] == 3 * 18 * 20
    assert_array_equal(pixels(["data/c.JPG"])[0], Image.open("data/c.JPG"))


@pytest.mark.parametrize("suffix", ["png", "tif", "jp2", "ppm"])
def test_sixteen_bits(suffix):
    x = awkward.values((18, 20, 3), "u2")
    if suffix == "ppm":
        with open("x.ppm", "wb") as file:
            file.write(b"P6 20 18 65535\n" + x.astype(">u2").tobytes())
    else:
        codecs.imwrite(f"x.{suffix}", x, "jpeg2k" if suffix == "jp2" else None)
    assert_array_equal(pixels(f"x.{suffix}", 65535)[0], x)


@pytest.mark.parametrize("bands", [2, 4, 13])
@pytest.mark.parametrize("planar", ["contig", "separate", None])
def test_every_band(bands, planar):
    x = awkward.values((18, 20, bands), "f4")
    stored = x.transpose(2, 0, 1) if planar == "separate" else x
    options = {"photometric": "minisblack", "planarconfig": planar} if planar else {}
    tifffile.imwrite("x.tif", stored, compression="zlib", **options)
    assert_allclose(fn.image.stats("x.tif").mean(), x.mean((0, 1), float))
    assert_array_equal(pixels("x.tif")[0], x)
    with pytest.raises(ValueError, match=r"x.tif: this recipe is for 3 channels"):
        fn.image.preset("vgg")("x.tif")


@pytest.mark.parametrize("suffix", ["tif", "png"])
def test_every_page(monkeypatch, suffix):
    monkeypatch.setattr("fastnorm.sources.formats.images._PART_BYTES", 2 * RGB.size + 9)
    x = awkward.values((5, 18, 20, 3), "u1")
    first, *rest = map(Image.fromarray, x)
    first.save(f"x.{suffix}", save_all=True, append_images=rest)
    assert_array_equal(pixels(f"x.{suffix}"), x)


@pytest.mark.parametrize("mode", ["1", "L", "P", "CMYK"])
@pytest.mark.parametrize("suffix", ["tif", "bmp"])
def test_other_modes_become_rgb(mode, suffix):
    Image.fromarray(RGB).convert(mode).save(
        name := "x.jpg" if mode + suffix == "CMYKbmp" else f"x.{suffix}"
    )
    assert_array_equal(pixels(name)[0], Image.open(name).convert("RGB"))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif"])
def test_photographs_are_upright(suffix, orientation):
    (exif := Image.Exif())[274] = orientation
    Image.fromarray(RGB).save(name := f"x.{suffix}", exif=exif)
    with open(name, "rb") as file:
        assert_array_equal(pixels(name)[0], ImageOps.exif_transpose(Image.open(file)))
    assert pixels(fn.source(name, exif=False)).shape == (1, *RGB.shape)


def test_no_data_values():
    x = awkward.values((18, 20, 2), "i2")
    x[:9, :, 0] = -9999
    masked = np.ma.masked_equal(x, -9999)
    tifffile.imwrite("plain.tif", x, planarconfig="contig")
    tifffile.imwrite("tagged.tif", x, planarconfig="contig", extratags=[(42113, "s", 0, "-9999")])
    for images, missing in (masked, ()), (x, -9999), ("plain.tif", [-9999]), ("tagged.tif", ()):
        assert_allclose(fn.image.stats(images, missing=missing).mean(), masked.mean((0, 1)))
    result = fn.image.normalize(masked, 3, 2, to_layout="chw")
    assert result.tolist() == ((masked - 3.0) / 2).transpose(2, 0, 1).tolist()


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize("share", [0, 0.8])
def test_a_damaged_file_is_named(suffix, share):
    Image.fromarray(awkward.values((90, 90, 3), "u1")).save(name := f"x.{suffix}")
    os.truncate(name, int(os.path.getsize(name) * share))
    with pytest.raises(ValueError, match=f"cannot read {name}"):
        fn.image.stats(".")


@pytest.mark.parametrize(("depth", "frames"), [(10, 1), (12, 1), (10, 2)])
def test_deep_avif_loses_no_bit(depth, frames):
    x = np.random.default_rng(0).integers(0, 2**depth, (frames, 8, 12, 3), np.uint16)
    x[0, 0, 0] = 2**depth - 1
    codecs.imwrite("a.avif", x.squeeze(), bitspersample=depth)
    found = np.rint(pixels("a.avif", 65535, dtype=np.float64)).astype(int)
    assert_array_equal(found >> (16 - depth), x)
    assert found.max() == 65535


def test_files_of_different_depths_are_named():
    codecs.imwrite("a.png", RGB), codecs.imwrite("b.png", RGB.astype("u2"))
    with pytest.raises(ValueError, match=r"b.png has 3 channels of uint16, but a.png has"):
        fn.image.stats(".")
