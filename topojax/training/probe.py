"""How much a model's last block knows of categories: a linear probe."""

import numpy as np

from topojax.data.categories import class_of_each
from topojax.data.image_sets import ImageSet
from topojax.models.resnet import IT
from topojax.models.tdann import TDANN
from topojax.stats import ridge
from topojax_hardware import InputError


def linear_probe(model: TDANN, fit_on: ImageSet, test_on: ImageSet) -> np.ndarray:
    """Whether each test image gets its class, from a ridge fit to IT's channel means.

    Both sets have one subfolder a class. The penalty is chosen within `fit_on` alone.
    """
    classes, labels = np.unique(class_of_each(fit_on), return_inverse=True)
    if len(classes) < 2:
        raise InputError(f"{fit_on.source} has one class. Give two or more, a subfolder each.")
    truth = np.array(class_of_each(test_on))
    for name in np.setdiff1d(truth, classes):
        raise InputError(f"The class {name} has test images, but none to fit on. Give both.")
    known, unknown = (_channel_means(model, images) for images in (fit_on, test_on))
    scale = np.where(known.std(0) > 0, known.std(0), 1)
    fit = ridge(known / scale, np.eye(len(classes))[labels])
    return classes[((unknown / scale - fit.x_mean) @ fit.weights + fit.y_mean).argmax(1)] == truth


def _channel_means(model: TDANN, images: ImageSet) -> np.ndarray:
    return np.concatenate([model.channel_means(seen[IT]) for _, seen in model.stream(images)])
