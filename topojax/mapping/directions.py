"""The linear map from an array's activity to the generator's latent."""

import numpy as np
from jaxtyping import Float

from topojax.core.checks import Numbers, floats
from topojax.data.recording import Recording
from topojax.mapping.predictivity import paired
from topojax.stats import ridge, z_scores


def latent_directions(
    latents: Numbers, recording: Recording, hold_others: bool = True
) -> Float[np.ndarray, "channel latent"]:
    """The change of latent for one SD more on each channel. It is 0 for a dead or constant one.

    Args:
        latents: `(image, latent)`, for the recording's images.
        hold_others: The paper's map: a ridge regression on all channels, so that the others stay
            as they were. Otherwise they vary with the channel as they did in the recording, which
            gives a longer and less specific step.
    """
    targets, means = paired(floats("latents", latents, "image, latent"), recording)
    activity = z_scores(means)
    if hold_others:
        return ridge(activity, targets).weights
    return activity.T @ targets / np.maximum((activity**2).sum(0), 1)[:, None]
