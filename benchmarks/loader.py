"""A DataLoader epoch over JPEG files, beside timm's transform: python -m benchmarks.loader."""

import statistics
import tempfile
import time
from pathlib import Path

import numba
import timm.data
from PIL import Image
from sklearn.datasets import load_sample_image
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

import fastnorm as fn

CONFIG = {"input_size": (3, 224, 224), "interpolation": "bicubic", "crop_pct": 0.875}
CONFIG |= {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
IMAGES, ROUNDS = 1024, 3


def epoch(loader):
    start = time.perf_counter()
    assert sum(len(labels) for _, labels in loader) == IMAGES
    return time.perf_counter() - start


def main():
    transforms = {
        "fastnorm": fn.image.from_config(CONFIG).to_torch(),
        "timm": timm.data.create_transform(**CONFIG),
    }
    with tempfile.TemporaryDirectory() as root:
        (folder := Path(root, "class")).mkdir()
        photo = load_sample_image("china.jpg")
        for i in range(IMAGES):
            Image.fromarray(photo[i % 50 :, i % 139 :][:375, :500]).save(
                folder / f"{i}.jpg", quality=90
            )
        options = {"num_workers": numba.config.NUMBA_NUM_THREADS, "persistent_workers": True}
        loaders = [
            DataLoader(ImageFolder(root, each), 64, **options) for each in transforms.values()
        ]
        _, *rounds = (list(map(epoch, loaders)) for _ in range(ROUNDS + 1))
    for name, seconds in zip(transforms, zip(*rounds, strict=True), strict=True):
        print(f"{name}: {IMAGES / statistics.median(seconds):,.0f} images a second")


if __name__ == "__main__":
    main()
