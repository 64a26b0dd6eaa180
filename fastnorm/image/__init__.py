"""Images: channel statistics, normalisation, and the preprocessing of pretrained models."""

from fastnorm.image.channels import denormalize, normalize
from fastnorm.image.configs import from_config
from fastnorm.image.geometry import (
    CenterCrop,
    CentralFraction,
    DistortedBox,
    KeepAspect,
    RandomArea,
    RandomCrop,
    RandomFlip,
    Resize,
    ShortSide,
)
from fastnorm.image.presets import preset
from fastnorm.image.recipe import ColorJitter, Normalization, Recipe
from fastnorm.image.statistics import stats

__all__ = ["stats", "normalize", "denormalize", "preset", "from_config"]
__all__ += ["Recipe", "Normalization", "ColorJitter"]
__all__ += ["Resize", "ShortSide", "KeepAspect", "CenterCrop", "CentralFraction"]
__all__ += ["RandomCrop", "RandomFlip", "RandomArea", "DistortedBox"]
