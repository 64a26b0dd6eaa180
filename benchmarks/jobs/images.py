"""Channel statistics, normalisation and recipes."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numba
import numpy as np

import fastnorm as fn
from benchmarks.job import FULL_SIZE, Job, close_to
from fastnorm.formulas.pixels import CUBIC
from fastnorm.image.geometry import View

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
VGG_MEAN = 123.68, 116.78, 103.94


class Images(NamedTuple):
    count: int
    height: int
    width: int

    def make(self, size):
        """Smooth, so that peers whose resize samples half a pixel away still agree."""
        count, rng = max(self.count * size // FULL_SIZE, 1), np.random.default_rng(0)
        y, x = np.ogrid[: self.height, : self.width]
        phases = 6 * rng.random((count, 1, 1, 3), np.float32)
        waves = np.sin(((y + x) / 150).astype(np.float32)[..., None] + phases)
        return (128 + 100 * waves).astype(np.uint8)

    def __str__(self):
        return f"{self.count} x {self.height} x {self.width}, uint8"


def threaded(process, x):
    """A batch shared among threads, or a single image on this one. `process` gives one image."""
    if len(x) == 1:
        return lambda: process(x[0])
    pool = ThreadPoolExecutor(numba.get_num_threads())
    return lambda: list(pool.map(process, x))


def _opencv():
    import cv2

    cv2.setNumThreads(1)  # a thread for each image is faster
    return cv2


def our_channel_stats(x):
    def run():
        s = fn.image.stats(x)
        return s.mean(), s.std()

    return run


def opencv_channel_stats(x):
    return partial(_opencv().meanStdDev, x.reshape(-1, *x.shape[2:]))


def albumentations_normalize(x):
    """It stays channels-last; the transpose is only a view."""
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it asks the network
    import albumentations

    normalize = albumentations.Normalize(MEAN, STD)
    return threaded(lambda image: normalize.apply(image).transpose(2, 0, 1), x)


def opencv_normalize(x):
    cv2 = _opencv()
    options = cv2.dnn.Image2BlobParams()
    options.mean, options.scalefactor = (255 * MEAN).tolist(), (1 / (255 * STD)).tolist()
    return threaded(lambda image: cv2.dnn.blobFromImageWithParams(image, options), x)


def _torchvision(x, *steps, **resizing):
    import torch
    from torchvision.transforms import v2

    last = v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)
    steps = [
        getattr(v2, name)(size, **resizing if name == "Resize" else {}) for name, size in steps
    ]
    return partial(v2.Compose([*steps, *last]), torch.from_numpy(x).permute(0, 3, 1, 2))


def pillow_bicubic(x):
    from PIL import Image
    from torchvision import transforms as t

    steps = t.Resize(256, Image.BICUBIC), t.CenterCrop(224), t.ToTensor(), t.Normalize(MEAN, STD)
    return threaded(t.Compose(steps), list(map(Image.fromarray, x)))


def tensor_bicubic(x):
    return _torchvision(x, ("Resize", 256), ("CenterCrop", 224), interpolation=3)


def opencv_vgg_step(height, width):
    cv2, width = _opencv(), round(256 * width / height)
    crop = np.s_[16:240, (width - 224) // 2 : (width - 224) // 2 + 224]
    subtract = partial(cv2.subtract, src2=(*VGG_MEAN, 0), dtype=cv2.CV_32F)
    return lambda image: subtract(cv2.resize(image, (width, 256))[crop])


def opencv_vgg(x):
    return threaded(opencv_vgg_step(*x.shape[1:3]), x)


def tensorflow_inception(x):
    import tensorflow as tf

    def augment(image):
        box = tf.constant([[[0.0, 0.0, 1.0, 1.0]]])
        at, size, _ = tf.image.sample_distorted_bounding_box(tf.shape(image), box)
        image = tf.image.convert_image_dtype(tf.slice(image, at, size), tf.float32)
        image = tf.raw_ops.ResizeBilinear(images=image[None], size=(299, 299))[0]
        image = tf.image.random_flip_left_right(tf.ensure_shape(image, (299, 299, 3)))
        image = tf.image.random_saturation(tf.image.random_brightness(image, 32 / 255), 0.5, 1.5)
        return tf.clip_by_value(image, 0, 1) * 2 - 1

    images = tf.data.Dataset.from_tensor_slices(x)
    batches = images.map(augment, numba.get_num_threads()).batch(len(x))
    return lambda: next(iter(batches))  # a lasting iterator would work ahead, between timings


def _taps(span, kind):
    """One axis of a crop, a resize and another crop, as a matrix on the first crop."""
    step, at = span.length / span.resized, span.offset + np.arange(span.size)[:, None]
    centres = (at + 0.5) * step - 0.5 if kind else np.minimum(at * step, span.length - 1)
    distances = abs(np.arange(span.length) - centres) / (max(step, 1) if kind else 1)
    weights = np.maximum(1 - distances, 0)
    if kind == CUBIC:
        near, far = (np.polyval(p, distances) for p in ([1.5, -2.5, 0, 1], [-0.5, 2.5, -4, 2]))
        weights = np.select([distances < 1, distances < 2], [near, far])
    return weights / weights.sum(axis=1, keepdims=True)


def naive_recipe(recipe, x):
    """The first image of a batch, with the draws of seed 0."""
    rng, view, norm = np.random.default_rng(0), View.whole(*x.shape[1:3]), recipe.normalization
    for step in recipe.geometry:
        view = step(view, rng)
    crop = x[0][tuple(slice(span.start, span.start + span.length) for span in view[:2])] / 255
    down, across = (_taps(span, view.filter) for span in view[:2])
    image = (down @ crop.transpose(2, 0, 1) @ across.T)[..., :: -1 if view.flip else 1]
    if recipe.color:
        brightness, saturation = recipe.color.draw(rng)
        value, chroma = image.max(0) + brightness, np.ptp(image, axis=0) + 1e-300
        factor = np.minimum(value / chroma, saturation)
        image = (value - (image.max(0) - image) * factor).clip(0, 1)
    image = (image.transpose(1, 2, 0) * norm.white - norm.mean) / norm.std
    return image.transpose(2, 0, 1) if recipe.to_layout == "chw" else image


def recipe_job(title, recipe, peers, **options):
    def check(x, result):
        np.testing.assert_allclose(result[0], naive_recipe(recipe, x), 1e-4, 255 * 2**-19)

    return Job(title, (PHOTO,), lambda x: partial(recipe, x, 0), peers, check=check, **options)


def loose_mean(result):
    """Random crops can agree only on average."""
    return np.mean(result) / 200


SQUARE, PHOTO = Images(256, 224, 224), Images(128, 375, 500)
NORMALIZE = Job(
    "Normalise images to CHW",
    (SQUARE,),
    lambda x: partial(fn.image.normalize, x, MEAN, STD, scale=1 / 255, to_layout="chw"),
    {
        "Albumentations": albumentations_normalize,
        "OpenCV": opencv_normalize,
        "torchvision": _torchvision,
    },
    speedup=3,
    check=close_to(lambda x: np.moveaxis((x / np.float32(255) - MEAN) / STD, -1, 1)),
)
VGG = recipe_job(
    "VGG evaluation",
    fn.image.preset("vgg"),
    {"OpenCV": opencv_vgg},
    speedup=2.5,
    answer=lambda result: np.divide(result, 3000),  # within three grey levels
)
ANTIALIASED = recipe_job(
    "Antialiased evaluation",
    fn.image.preset("torchvision", to_layout="chw"),
    {"torchvision": lambda x: _torchvision(x, ("Resize", 256), ("CenterCrop", 224))},
    speedup=3,
    tolerance=0.02,
)
JOBS = [
    Job(
        "Channel statistics",
        (SQUARE,),
        our_channel_stats,
        {"OpenCV": opencv_channel_stats},
        speedup=1,
        check=close_to(lambda x: [f(x, (0, 1, 2), np.float64) for f in (np.mean, np.std)]),
    ),
    NORMALIZE,
    VGG,
    ANTIALIASED,
    recipe_job(
        "Bicubic evaluation",
        fn.image.from_config({"input_size": (3, 224, 224), "mean": MEAN, "std": STD}),
        {"torchvision": tensor_bicubic, "Pillow": pillow_bicubic},
        speedup=3,
        tolerance=0.02,
    ),
    recipe_job(
        "Inception training",
        fn.image.preset("inception_v3", train=True),
        {"tf.data": tensorflow_inception},
        speedup=4,
        answer=loose_mean,
    ),
    *(
        replace(
            job,
            name=f"{job.name}, one image",
            inputs=(job.inputs[0]._replace(count=1),),
            speedup=2,
            threads=1,
        )
        for job in (NORMALIZE, VGG, ANTIALIASED)
    ),
]
