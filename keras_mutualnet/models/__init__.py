"""Plain Keras models to start from: the papers' backbones, ImageNet weights and saved files."""

from keras_mutualnet.models.backbones import mobilenet_v1, mobilenet_v2, resnet50, vgg16, wide_resnet
from keras_mutualnet.models.imagenet import PRETRAINED_NAMES, pretrained
from keras_mutualnet.models.loading import load
from keras_mutualnet.models.recipes import RECIPES, CoupledSGD, Recipe

__all__ = [
    "PRETRAINED_NAMES",
    "RECIPES",
    "CoupledSGD",
    "Recipe",
    "load",
    "mobilenet_v1",
    "mobilenet_v2",
    "pretrained",
    "resnet50",
    "vgg16",
    "wide_resnet",
]
