"""Bicubic recipes, models' configs and PyTorch's input pipelines."""

import json

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_images

from fastnorm import image

TIMM = {"input_size": [3, 64, 64], "mean": [0.5, 0.4, 0.3], "std": [0.2, 0.3, 0.4], "crop_pct": 0.9}
VIT = {"image_processor_type": "ViTImageProcessor"}


@pytest.fixture(scope="module")
def photos():
    china, flower = load_sample_images().images
    parts = china[100:, 50:301], flower[:333, 99:], china[150:250, 200:351], flower.swapaxes(0, 1)
    return [Image.fromarray(np.ascontiguousarray(each)) for each in (china, flower, *parts)]


def grey_levels(recipe, photo, expected):
    norm = recipe.normalization
    return (abs(recipe(photo) - np.asarray(expected)).T * norm.std).mean() * 255 / norm.white


@pytest.mark.parametrize("size", [(4, 5), (20, 31), (9, 11), (1, 1)])
def test_bicubic_is_pillows(backend, size):
    x = np.random.default_rng(0).random((9, 11, 3), np.float32)
    bands = [
        Image.fromarray(band).resize(size[::-1], Image.BICUBIC) for band in x.transpose(2, 0, 1)
    ]
    recipe = image.Recipe([image.Resize(size, interpolation="bicubic")], to_layout="chw")
    np.testing.assert_allclose(backend.get(recipe(backend.put(x))), np.array(bands), atol=1e-6)


def test_integers_do_not_overshoot_and_padding_is_the_mean(backend):
    x = np.repeat(np.uint8([0, 0, 255, 255]), 3).reshape(1, 4, 3).repeat(2, axis=0)
    steps = image.Resize((3, 9), interpolation="bicubic"), image.CenterCrop((6, 12), pad=True)
    recipe = image.Recipe([*steps, image.RandomFlip(1)], None, image.Normalization(100.25, 1))
    y = backend.get(recipe(backend.put(x)))[:, ::-1] + 100.25
    assert (y.min(), y.max()) == (0, 255)
    inside = y[1:4, 1:10].copy()
    y[1:4, 1:10] = 100
    assert (y == 100).all()
    assert (inside[:, [0, -1], 0] == [0, 255]).all()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (TIMM | {"interpolation": "lanczos"}, "interpolation='lanczos'"),
        (TIMM | {"crop_mode": "rrc"}, "crop_mode"),
        (TIMM | {"crop_pct": 1.15}, "crop_pct"),
        (VIT | {"resample": 0}, "resample=0"),
        (VIT | {"do_pad": True}, "do_pad"),
        (VIT | {"size": {"shortest_edge": 8, "longest_edge": 9}}, "longest_edge"),
        ({"image_processor_type": "DetrImageProcessor"}, "Detr"),
        ({"image_mean": 0.5, "crop_size": 9}, "image_processor_type"),
        ({"model_type": "bert"}, "nothing of images"),
    ],
)
def test_what_cannot_be_reproduced_is_named(config, message):
    with pytest.raises(ValueError, match=message):
        image.from_config(config)


def test_a_folder_a_file_and_training(tmp_path, photos):
    (tmp_path / "config.json").write_text(json.dumps({"pretrained_cfg": TIMM}))
    assert (
        image.from_config(tmp_path)
        == image.from_config(tmp_path / "config.json")
        == image.from_config(TIMM)
    )
    first, second = image.from_config(TIMM, train=True)(photos[:1] * 2, 0)
    assert first.shape == (3, 64, 64)
    assert (first != second).any()


@pytest.mark.parametrize("name", ["vgg16", "mobilenet_v3_large", "resnet50", "ResNet50"])
def test_a_disputed_name_is_refused_with_the_choices(name):
    with pytest.raises(ValueError, match=r"disagree.*from_config.*torchvision.*slim/"):
        image.preset(name)
    assert image.preset("slim/mobilenet_v3_large") == image.preset("mobilenet_v1")


@pytest.mark.parametrize(
    "mode", ["1", "L", "LA", "P", "PA", "RGBA", "RGBa", "RGBX", "CMYK", "YCbCr", "HSV"]
)
def test_pillow_modes(mode, photos):
    recipe = image.from_config(TIMM)
    photo = (
        photos[4].convert("RGBA").convert(mode)
        if mode in ("RGBa", "PA")
        else photos[4].convert(mode)
    )
    np.testing.assert_array_equal(
        recipe(photo), recipe((photo.convert("RGBA") if mode == "RGBa" else photo).convert("RGB"))
    )


def test_compose_goes_on_with_tensors(photos):
    v2, recipe = pytest.importorskip("torchvision.transforms.v2"), image.from_config(TIMM)
    tensor = v2.functional.pil_to_tensor(photos[0]).contiguous()
    for first, given in (
        (recipe.to_torch(), photos[0]),
        (recipe.to_torch(), tensor),
        (recipe, tensor),
    ):
        found = v2.Compose([first, v2.RandomHorizontalFlip(1)])(given)
        np.testing.assert_array_equal(found.numpy(), recipe(photos[0])[..., ::-1])


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.filterwarnings("ignore:.*fork")
def test_torch_seeds_the_augmentation(workers, photos):
    torch, recipe = pytest.importorskip("torch"), image.from_config(TIMM, train=True)

    def epoch(seed):
        torch.manual_seed(seed)
        loader = torch.utils.data.DataLoader(photos[:1] * 4, num_workers=workers, collate_fn=recipe)
        return [each.tobytes() for each in loader]

    assert epoch(1) == epoch(1)
    assert len({*epoch(1), *epoch(2)}) == 8


@pytest.mark.slow
@pytest.mark.parametrize("size", [(3, 128, 128), (3, 97, 160)])
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("mode", ["center", "squash", "border"])
def test_timms_transforms(mode, interpolation, size, photos):
    config = TIMM | {"input_size": size, "crop_mode": mode, "interpolation": interpolation}
    theirs = pytest.importorskip("timm.data").create_transform(**config)
    assert max(grey_levels(image.from_config(config), each, theirs(each)) for each in photos) < 0.4


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"do_rescale": False}, {"do_normalize": False, "size": 230}]
)
@pytest.mark.parametrize("name", ["ViT", "ConvNext", "Bit", "CLIP", "Siglip"])
def test_hugging_faces_processors(name, options, photos):
    theirs = getattr(pytest.importorskip("transformers"), f"{name}ImageProcessorPil")(**options)
    recipe = image.from_config(json.loads(theirs.to_json_string()))
    assert recipe == image.from_config({"image_processor_type": f"{name}ImageProcessor", **options})
    assert max(grey_levels(recipe, each, theirs(each).pixel_values[0]) for each in photos) < 0.4


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "timm/resnet18.a1_in1k",
        "microsoft/resnet-50",
        "google/vit-base-patch16-224",
        "facebook/dinov2-small",
    ],
)
def test_real_models_see_the_same(name, photos):
    torch, timm, transformers, hub = map(
        pytest.importorskip, ["torch", "timm", "transformers", "huggingface_hub"]
    )
    if name.startswith("timm"):
        path = hub.hf_hub_download(name, "config.json")
        model = timm.create_model(f"hf_hub:{name}", pretrained=True)
        theirs = torch.stack(
            list(
                map(
                    timm.data.create_transform(**timm.data.resolve_model_data_config(model)), photos
                )
            )
        )
    else:
        path = hub.hf_hub_download(name, "preprocessor_config.json")
        kind = (
            transformers.AutoModel
            if "dino" in name
            else transformers.AutoModelForImageClassification
        )
        model = kind.from_pretrained(name)
        processor = transformers.AutoImageProcessor.from_pretrained(name)
        theirs = processor(photos, return_tensors="pt").pixel_values
    recipe = image.from_config(path)
    with torch.no_grad():
        found, expected = (model.eval()(x) for x in (torch.from_numpy(recipe(photos)), theirs))
    if not name.startswith("timm"):
        found, expected = (
            each["pooler_output" if "dino" in name else "logits"] for each in (found, expected)
        )
    levels = max(grey_levels(recipe, *pair) for pair in zip(photos, theirs, strict=True))
    print(
        f"{name}: {levels:.2f} grey levels; {abs(found - expected).max():.2f} in outputs of range "
        f"{np.ptp(expected.numpy()):.0f}"
    )
    assert levels < 0.4
    assert abs(found - expected).max() < 0.05 * np.ptp(expected.numpy())
    assert "dino" in name or (found.argmax(1) == expected.argmax(1)).all()
