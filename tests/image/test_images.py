"""Channel statistics, normalisation and recipes, on every back end."""

import multiprocessing
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastnorm as fn
from fastnorm import image
from fastnorm.image.geometry import View
from tests import awkward, reference
from tests.fixtures import record_references as recorded

RECORDINGS = dict(np.load(Path(recorded.__file__).with_name("references.npz")))
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
BATCH = awkward.values((2, 6, 7, 3), "u1")
Image = pytest.importorskip("PIL.Image")


def chw(x):
    return np.moveaxis(x, -1, -3)


@pytest.mark.parametrize("layout", ["hwc", "chw"])
def test_stats_weigh_every_pixel_alike(backend, layout):
    parts = [BATCH, BATCH[0, :2], BATCH[1, :, :5]]
    s = image.stats((backend.put(chw(x) if layout == "chw" else x) for x in parts), layout=layout)
    pixels = np.concatenate([x.reshape(-1, 3) for x in parts])
    reference.assert_summary(s, reference.summary(pixels))


def test_a_black_and_a_white_image():
    assert_array_equal(image.stats([np.zeros((4, 4, 3)), np.ones((4, 4, 3))]).std(), 0.5)


@pytest.mark.parametrize("layout", ["hwc", "chw"])
@pytest.mark.parametrize("to_layout", ["hwc", "chw"])
@pytest.mark.parametrize("bgr", [False, True])
@pytest.mark.parametrize("x", [BATCH, BATCH[0]], ids=["batch", "one"])
def test_normalize_and_back(backend, layout, to_layout, bgr, x):
    expected = ((x / 255 - MEAN) / STD)[..., :: -1 if bgr else 1]
    x, options = chw(x).copy() if layout == "chw" else x, {"scale": 1 / 255, "bgr": bgr}
    y = image.normalize(backend.put(x), MEAN, STD, layout=layout, to_layout=to_layout, **options)
    assert backend.get(y).flags.c_contiguous
    reference.assert_transformed(backend.get(y), chw(expected) if to_layout == "chw" else expected)
    back = image.denormalize(y, MEAN, STD, layout=to_layout, to_layout=layout, **options)
    assert_allclose(backend.get(back), x, atol=1e-4)


@pytest.mark.parametrize(("shape", "dtype"), [((5, 6), "u2"), ((2, 40, 50, 7), "f4")])
def test_other_channels_and_types(shape, dtype):
    x = awkward.values(shape, dtype)
    reference.assert_transformed(image.normalize(x, 30, 1000, dtype="f2"), (x - 30.0) / 1000)


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize(
    ("shape", "size", "dtype", "to_layout"),
    [
        ((9, 31), (5, 6), "u1", "hwc"),
        ((3, 4), (5, 19), "u2", "chw"),
        ((1, 1), (2, 3), "f4", "hwc"),
        pytest.param((700, 1100), (131, 97), "u1", "chw", marks=pytest.mark.large),
    ],
)
def test_the_kernel_matches_a_naive_recipe(backend, antialias, shape, size, dtype, to_layout):
    x = awkward.values((2, *shape, 3), dtype)
    white = 255 if dtype == "f4" else np.iinfo(dtype).max
    steps = image.Resize(size, antialias), image.RandomFlip(1), image.CenterCrop((2, size[1] - 1))
    color, normalization = image.ColorJitter(0, (1.3, 1.3)), image.Normalization(100, 50, 255, True)
    result = backend.get(image.Recipe(steps, color, normalization, to_layout)(backend.put(x)))
    top = (size[0] - 2) // 2
    resized = reference.resize(x / white, size, antialias)[:, top : top + 2, :0:-1]
    expected = (reference.saturate(resized, 1.3)[..., ::-1] * 255 - 100) / 50
    assert_allclose(result, chw(expected) if to_layout == "chw" else expected, atol=1e-4)


@pytest.mark.large
@pytest.mark.parametrize("i", range(len(recorded.SHAPES)))
@pytest.mark.parametrize(
    ("key", "name", "options", "levels"),
    [
        ("vgg", "resnet_v1_50", {}, 0.02),
        ("squashed", "vgg_16", {"keep_aspect": False}, 0.02),
        ("inception", "inception_v3", {}, 0.02 / 127.5),
        ("torchvision", "torchvision", {}, 1.01 / 255 / STD.min()),
    ],
)
def test_evaluation_matches_the_recordings(backend, i, key, name, options, levels):
    result = image.preset(name, **options)(backend.put(recorded.image(recorded.SHAPES[i])))
    assert_allclose(backend.get(result)[recorded.SPARSE], RECORDINGS[f"{key}{i}"], 0, levels)


@pytest.mark.parametrize("i", range(len(recorded.COLORS)))
def test_color_matches_tensorflow(backend, i):
    class Fixed(image.ColorJitter):
        def draw(self, rng):
            return recorded.COLORS[i]

    x = recorded.image((16, 16)) // np.arange(1, 17, dtype="u1")[:, None]
    result = backend.get(image.Recipe(color=Fixed())(backend.put(x)))
    assert_allclose(result, 255 * RECORDINGS[f"color{i}"], 0, 0.02)


@pytest.mark.parametrize("i", range(len(recorded.BOX_CASES)))
@pytest.mark.parametrize(
    ("key", "step"), [("boxes", image.DistortedBox()), ("areas", image.RandomArea())]
)
def test_crops_are_distributed_as_recorded(i, key, step):
    (shape, boxes), rng = recorded.BOX_CASES[i], np.random.default_rng(0)
    views = (step(View.whole(*shape, boxes), rng) for _ in range(20_000))
    found = recorded.spread([(f.down.start, f.across.start, *f.size) for f in views])
    # Each quantile lies between its recorded neighbours, which are 4% of the crops away.
    expected = RECORDINGS[f"{key}{i}"]
    assert (found[1:] >= expected[:-1] - 1).all()
    assert (found[:-1] <= expected[1:] + 1).all()
    assert_allclose(found.mean(axis=0), expected.mean(axis=0), rtol=0.02, atol=0.5)


def test_vgg_training_draws_every_scale_and_both_mirrors():
    rng, steps = np.random.default_rng(0), image.preset("vgg", train=True).geometry
    sides = {steps[0](View.whole(300, 400), rng).size[0] for _ in range(5000)}
    assert sides == set(range(256, 513))
    ramp = np.broadcast_to(np.arange(200, dtype="u1")[:, None], (100, 200, 200, 3))
    result = image.preset("vgg", train=True, size=8)(ramp, rng)
    assert 30 < (result[:, 0, 0, 0] > result[:, 0, -1, 0]).sum() < 70


def test_boxes_steer_the_crop():
    x = np.zeros((200, 200, 3), "u1")
    x[:20, :20] = 255
    recipe = image.Recipe([image.DistortedBox(), image.Resize(64)])
    assert recipe([x] * 20, 0, boxes=[[(0, 0, 0.1, 0.1)]] * 20).max(axis=(1, 2, 3)).min() > 0
    assert recipe([x] * 20, 0).max(axis=(1, 2, 3)).min() == 0


def test_keras_modes_and_untouched_input():
    x = BATCH.astype("f4")
    assert_allclose(image.preset("tf")(x), BATCH / 127.5 - 1, atol=1e-6)
    assert_allclose(image.preset("torch")(x), (BATCH / 255 - MEAN) / STD, atol=1e-6)
    assert_array_equal(x, BATCH)
    black = image.preset("caffe")(np.zeros((1, 1, 3), "u1"))
    assert_array_equal(black.ravel(), np.float32([-103.939, -116.779, -123.68]))


@pytest.mark.parametrize("name", ["vgg", "mobilenet_v2", "torchvision"])
def test_a_seed_gives_the_same_crops_everywhere(backend, name):
    recipe, images = image.preset(name, train=True, size=4), [BATCH[0], BATCH[1, :3, ::-1].copy()]
    result = pickle.loads(pickle.dumps(recipe))([backend.put(x) for x in images], rng=5)
    rng = np.random.default_rng(5)
    assert_allclose(backend.get(result), [recipe(x, rng) for x in images], atol=255 * 2**-19)


def _augmented(_):
    return image.preset("inception", train=True, size=8)(BATCH).tobytes()


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_workers_do_not_repeat_each_other():
    _augmented(None)
    with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
        assert len(set(pool.map(_augmented, range(4), chunksize=1))) == 4


@pytest.mark.parametrize("channels", [1, 2, 4])
def test_grey_and_alpha(backend, channels):
    x, recipe = awkward.values((5, 6, channels), "u1"), image.preset("torchvision", size=4)
    expected = recipe(x[..., [0, 1, 2] if channels == 4 else [0, 0, 0]])
    assert_allclose(backend.get(recipe(backend.put(x))), expected, atol=1e-6)


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "CMYK"])
def test_pillow_modes(mode):
    picture, recipe = Image.fromarray(BATCH[0]).convert(mode), image.preset("vgg")
    assert_array_equal(recipe(picture), recipe(np.asarray(picture.convert("RGB"))))
    assert image.stats([picture]).mean()[0] == pytest.approx(
        np.mean(picture.convert("RGB").getchannel(0))
    )


@pytest.mark.parametrize("name", ["vgg", "inception", "torchvision"])
@pytest.mark.parametrize("train", [False, True])
@pytest.mark.parametrize("shape", [(1, 1), (1, 3000), (3000, 2)])
def test_tiny_and_thin_images(name, train, shape):
    result = image.preset(name, train=train)(np.full(shape, 128, "u1"), rng=0)
    assert result.shape == (224, 224, 3)
    assert np.ptp(result, axis=(0, 1)).max() < 1e-5


@pytest.mark.parametrize("layout", ["C", "sliced", "reversed"])
def test_recipe_out(layout):
    recipe = image.preset("vgg", size=20)
    out = awkward.LAYOUTS[layout](np.zeros((2, 20, 20, 3), "f4"))
    assert recipe(BATCH, out=out) is out
    assert_array_equal(out, recipe(BATCH))
    assert recipe(BATCH[:0]).shape == (0, 20, 20, 3)


def test_default_sizes():
    names = "vgg_19", "inception_v1", "inception_resnet_v2", "nasnet_mobile", "pnasnet_large"
    assert [len(fn.image.preset(name)(BATCH[0])) for name in names] == [224, 224, 299, 224, 331]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: image.normalize(BATCH, MEAN, STD), "pass scale=1/255, or scale=1"),
        (lambda: image.normalize(BATCH, 255 * MEAN, scale=1 / 255), "pass scale=1, or"),
        (lambda: image.normalize(chw(BATCH), 255 * MEAN), "have 7 channels; pass layout='chw'"),
        (lambda: image.normalize(BATCH, 100, 0), "std must be a positive number"),
        (lambda: image.normalize(BATCH, 100, layout="nchw"), "layout must be 'hwc' or 'chw'"),
        (lambda: image.normalize(x := BATCH / 2, 9, bgr=True, out=x), "out cannot be the input"),
        (lambda: image.stats(chw(BATCH)), "pass layout='chw'"),
        (lambda: image.stats(np.zeros((3, 512, 512))), "512 channels; pass layout='chw'"),
        (lambda: image.stats(np.zeros((100, 28, 28))), "28 channels.*batch of grey images"),
        (lambda: image.Recipe(normalization=image.Normalization(MEAN, STD))(BATCH), "white=1"),
        (lambda: image.Recipe(normalization=image.Normalization(9))(BATCH * np.uint16(1)), "65535"),
        (lambda: image.Recipe(dtype="f2")(np.full((2, 2, 3), 1e5)), "too large for float16"),
        (
            lambda: image.Recipe([], None, image.Normalization(9, 1e-3), dtype="f2")(BATCH),
            "too large",
        ),
        (lambda: image.stats([BATCH, BATCH / 255]), "same number of channels and range"),
        (lambda: image.preset("resnet_50"), "did you mean 'resnet_v._50'"),
        (lambda: image.preset("vgg", size=0), "size must be a positive integer"),
        (lambda: image.preset("caffe", size=224), "does not resize"),
        (lambda: image.preset("vgg")(chw(BATCH)), "channels last"),
        (lambda: image.preset("vgg")(BATCH[:, :0]), r"not of shape \(0, 7, 3\)"),
        (lambda: image.preset("vgg")(BATCH.astype(int)), "must be uint8, uint16 or float"),
        (lambda: image.preset("vgg")([BATCH[0], BATCH[1] / 2]), "the same dtype"),
        (lambda: image.preset("tf")([BATCH[0], BATCH[1, :2]]), "one image at a time"),
        (lambda: image.preset("tf")(x := BATCH / 2, out=x), "must not overlap"),
        (
            lambda: image.preset("inception", train=True)(BATCH[0], boxes=[0, 0, 5, 5]),
            "from 0 to 1",
        ),
        (lambda: image.Recipe([image.CenterCrop(9)])(BATCH), r"cannot crop \(9, 9\)"),
        (lambda: image.Recipe([image.Resize(9), image.Resize(5)])(BATCH), "resize only once"),
    ],
)
def test_errors(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("channels", [1, 2, 4, 5, 13])
@pytest.mark.parametrize(("layout", "bgr"), [("hwc", False), ("chw", True)])
def test_recipes_take_any_number_of_channels(backend, channels, layout, bgr):
    x = awkward.values((2, 6, 7, channels), "u2")
    s = image.stats(x)
    normalization = image.Normalization(s.mean(), s.std(), 65535, bgr)
    recipe = image.Recipe(
        [image.Resize((3, 4), True)], None, normalization, layout, channels=channels
    )
    result = recipe(backend.put(chw(x).copy() if layout == "chw" else x), layout=layout)
    expected = ((reference.resize(x, (3, 4), True) - s.mean()) / s.std())[..., :: -1 if bgr else 1]
    assert_allclose(backend.get(result), chw(expected) if layout == "chw" else expected, atol=1e-5)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_gap_stays_in_its_own_pixel(backend, value):
    x = BATCH.astype("f4")
    x[0, 2, 3, 1] = x[1, 0, 6, 0] = value
    assert_allclose(backend.get(image.preset("tf")(backend.put(x))), x / 127.5 - 1, atol=1e-6)


def test_many_channels_need_a_layout():
    assert image.stats(np.zeros((9, 9, 200)), layout="hwc").mean().shape == (200,)


def test_resnet_v2_must_say_which_recipe():
    with pytest.raises(ValueError, match="released checkpoints need"):
        image.preset("resnet_v2_50")
    assert image.preset("slim/resnet_v2_50") == image.preset("vgg_16")


@settings(max_examples=25)
@given(st.integers(1, 300), st.integers(1, 40), st.sampled_from(["bilinear", "bicubic"]))
def test_float32_recipes_keep_their_bound(side, new_side, interpolation):
    x, steps = awkward.values((side, side, 3), "u1"), [image.Resize(new_side, True, interpolation)]
    narrow, wide = (image.Recipe(steps, dtype=dtype)(x) for dtype in (np.float32, np.float64))
    assert abs(narrow - wide).max() < 255 * 2**-19


@pytest.mark.parametrize("level", [np.uint8(255), np.uint8(77), np.uint16(65535)])
@pytest.mark.parametrize("size", [3, 10])
def test_a_flat_image_keeps_its_level(backend, level, size):
    x, same = np.full((7, 9, 3), level), image.Normalization(0, 1, white=np.iinfo(level).max)
    recipe = image.Recipe([image.Resize(size, True, "bicubic")], None, same)
    assert (backend.get(recipe(backend.put(x))) == level).all()
