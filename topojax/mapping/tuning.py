"""What each channel responds to, beyond what its model site does."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from topojax.mapping.predictivity import image_products
from topojax.stats import RidgePath, correlation

MAX_IMAGES = 5000
"""The fit's time grows with the cube of this."""


class Tuning(NamedTuple):
    """A channel's response is `site_share` × its model site's + `weights` · the activations."""

    site_share: Float[np.ndarray, "channel"]
    weights: Float[np.ndarray, "channel unit"]
    held_out_r: Float[np.ndarray, "channel"]
    """Of each image's response with its prediction from the other images."""


def fit_tuning(
    activations: Float[np.ndarray, "image unit"],
    at_sites: Float[np.ndarray, "image channel"],
    responses: Float[np.ndarray, "image channel"],
) -> Tuning:
    """Regress centred responses on their model sites', and what that leaves on all units.

    Each channel's penalty has the least leave-one-out error. Where a site explains all but the
    noise, that leaves the weights near 0.
    """
    rows = np.unique(np.linspace(0, len(responses) - 1, MAX_IMAGES).astype(int))
    features = activations if len(rows) == len(responses) else activations[rows]
    at_sites, responses = at_sites[rows], responses[rows]
    site_share = (at_sites * responses).sum(0) / np.maximum((at_sites**2).sum(0), 1e-12)
    path = RidgePath.of_gram(image_products(features), responses - site_share * at_sites)
    penalties = path.best_penalties()
    dual = path.dual(penalties)
    missed = dual / (path.squared @ (1 / (path.variances[:, None] + penalties)))
    weights = dual.T.astype(features.dtype) @ features  # the dual sums to 0, so this centres them
    return Tuning(site_share, weights, correlation(responses - missed, responses))
