"""The independent subject. These constants were committed before any result on it was seen.

It shares the planner's architecture and the form of its field, and nothing else: its weights are
trained by another recipe, its units lie elsewhere, and its field and noise are not the defaults.
"""

from pathlib import Path

import jax

import topojax as tj

WEIGHTS = "timm/resnet18.a1_in1k"
LAYOUT_PHOTOS, LAYOUT_SEED = 1000, 7
ARRAY = "8x8"
TRAITS = {
    "reliability": 0.6,
    "missing_share": 0.01,
    "spread_gain": 1.3,
    "rate_gain": 0.8,
    "noise_gain": 1.1,
    "lapse_rate": 0.03,
    "side_bias_sd": 0.1,
}
REFERENCE_IMAGES, REPEATS = 4000, 2
CURRENT_UA, FREQUENCY_HZ = 50.0, 300.0
TRIALS = 4200
"""For each condition, half of them stimulated."""
DEVELOPMENT_SEEDS, REPORTED_SEEDS = range(100, 104), range(4)
"""Each seed is an implant. Methods were chosen on the first, and are reported on the second."""


def network(folder: Path, photos: Path) -> tj.TDANN:
    """Its IT is laid out on Caltech-101, once, and kept in `folder`."""
    if not folder.exists():
        key, trunk = jax.random.key(LAYOUT_SEED), tj.load_resnet(WEIGHTS)
        made = tj.lay_out(
            key, trunk, tj.open_images(photos), layers=["layer4.1"], image_count=LAYOUT_PHOTOS
        )
        tj.save_layout(made, folder)
    return tj.load_model(folder)


def implanted(model: tj.TDANN, seed: int) -> tj.Subject:
    """The subject with an array at a random pose."""
    return tj.Subject.sample(jax.random.key(seed), model, tj.load_array(ARRAY), **TRAITS)
