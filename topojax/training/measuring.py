"""A model's maps: orientation in V1, selectivity in IT, and the spatial loss of every block."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
import xarray as xr

from topojax.core.checks import numpy_rng, seeded_key
from topojax.core.progress import quiet, stage, track
from topojax.data import gratings
from topojax.data.categories import categories_of, domains_of
from topojax.data.image_sets import ImageSet, open_images
from topojax.data.weights import fingerprint
from topojax.generators.embedded import FACE_CLASSES
from topojax.generators.loading import load_generator
from topojax.generators.protocol import render, to_8_bit
from topojax.maps import orientation
from topojax.maps.selectivity import Moments, domain_t
from topojax.maps.summaries import Summary, summarise_block, summarise_domain, summarise_orientation
from topojax.models.resnet import IMAGE_SIZE, IT, LAYERS
from topojax.models.tdann import TDANN, Images
from topojax.sheet.neighbourhoods import neighbourhoods
from topojax.sheet.retinotopy import SIDES_MM, tile_mm
from topojax_hardware import InputError, __version__
from topojax_hardware.files import PathLike, new_file, save_json

V1 = "layer2.0"
SUMMARY_VERSION = 1
PHOTOS = 252
"""About as many as a training step correlates. Fewer would add noise, and so raise the loss."""
LEAST_PHOTOS = 10
GENERATED_FACES = 63
NEIGHBOURHOODS = 32
SIDE_TOLERANCE = 0.2


@dataclass(frozen=True)
class Maps:
    """What `measure_maps` found: the metrics, and each unit's values."""

    summary: Summary
    """The metrics, under "v1", "domains" and "blocks", and what they were measured on."""
    units: xr.Dataset
    """Each V1 unit's tuning to orientation, each IT unit's t for each domain, and positions."""

    def save_units(self, path: PathLike) -> None:
        """Write `units` as NetCDF."""
        with new_file(path) as scratch:
            self.units.to_netcdf(scratch, engine="h5netcdf")


def measure_maps(
    model: TDANN, localiser: PathLike | None = None, images: PathLike | None = None, seed: int = 0
) -> Maps:
    """Show a model gratings, a localiser and photos, a batch at a time.

    Args:
        localiser: A folder or zip of categories, such as fLoc. By default, generated faces
            against generated objects.
        images: A folder or zip of photos that the model was not trained on, of which 252 are
            drawn. By default, generated objects.
    """
    photo_key, v1_key, it_key, block_key = jax.random.split(seeded_key(seed), 4)
    photos = None if images is None else _open_photos(photo_key, images)
    domains, categories = _generated_domains(seed) if localiser is None else _open(localiser)
    shown = _generated_domains(seed)[0]["objects"] if photos is None else photos
    v1_mm, it_mm = (_at_macaque_scale(model, layer) for layer in (V1, IT))

    with stage("Spatial loss"):
        blocks = _blocks(block_key, model, shown)
    tuning = _tuning(model)
    moments: dict[str, Moments] = {}
    for name, members in domains.items():
        with stage(f"Localiser, domain {len(moments) + 1} of {len(domains)}"):
            parts = model.stream(members, (IT,))
            moments[name] = Moments.of(seen[IT] for _, seen in parts)
    t = domain_t(moments)

    # V1 keeps its size, so a smaller image has fewer units, and columns, that are further apart.
    stretch = IMAGE_SIZE / model.image_size
    summary = {
        "model_sha256": fingerprint(model),
        "image_size": model.image_size,
        "seed": seed,
        "localiser": None if localiser is None else str(localiser),
        "photos": {"source": None if images is None else str(images), "images": len(shown)},
        "v1": summarise_orientation(numpy_rng(v1_key), tuning, v1_mm, stretch),
        "domains": {
            name: {"categories": categories[name], "images": len(domains[name])}
            | summarise_domain(numpy_rng(it_key), t[name], it_mm)
            for name in domains
        },
        "blocks": blocks,
    }
    units = xr.Dataset(
        {name: ("v1_unit", values) for name, values in vars(tuning).items()}
        | {
            "v1_position_mm": (("v1_unit", "axis"), v1_mm),
            "it_position_mm": (("it_unit", "axis"), it_mm),
            "t": (("domain", "it_unit"), np.stack(list(t.values()))),
        },
        {"axis": ["x", "y"], "domain": list(t)},
        {"format": "topojax-unit-maps", "version": SUMMARY_VERSION},
    )
    return Maps(summary, units)


def save_summary(path: Path, names: Sequence[str], maps: Sequence[Maps]) -> Summary:
    """Write the metrics of models side by side, with the macaque's."""
    summary = {
        "format": "topojax-maps",
        "version": SUMMARY_VERSION,
        "models": [{"model": name} | each.summary for name, each in zip(names, maps, strict=True)],
        "macaque": {
            "selective_share": orientation.MACAQUE_SELECTIVE_SHARE,
            "median_circular_variance": orientation.MACAQUE_MEDIAN_VARIANCE,
            "pinwheel_density": np.pi,
        },
        "provenance": {"topojax_version": __version__, "jax_version": jax.__version__},
    }
    save_json(path, summary)
    return summary


def _at_macaque_scale(model: TDANN, layer: str) -> np.ndarray:
    """A block's positions. The metrics' lengths would mean something else on another sheet."""
    positions_mm = np.asarray(model.sheet_of(layer).positions_mm)
    side_mm = np.ptp(positions_mm, axis=0).max()
    if not np.isclose(side_mm, SIDES_MM[layer], SIDE_TOLERANCE):
        raise InputError(
            f"The sheet of {layer} is {side_mm:.3g} mm wide, and maps are measured at macaque "
            f"scale, where it is {SIDES_MM[layer]:g} mm. Convert the model with --scale macaque, "
            "or scale its positions."
        )
    return positions_mm


def _open_photos(key: jax.Array, path: PathLike) -> ImageSet:
    found = open_images(path)
    if len(found) < LEAST_PHOTOS:
        raise InputError(
            f"{path} has {len(found)} images, and correlations need {LEAST_PHOTOS} or more. "
            f"Give {PHOTOS} if you can."
        )
    photos = found.take(numpy_rng(key).permutation(len(found))[:PHOTOS])
    photos.check()
    return photos


def _open(localiser: PathLike) -> tuple[dict[str, Images], dict[str, list[str]]]:
    """Each domain's images, and its categories."""
    images = open_images(localiser)
    members = categories_of(images)
    categories = domains_of(members, images.source)
    domains: dict[str, Images] = {}
    for domain, names in categories.items():
        domains[domain] = own = images.take(index for name in names for index in members[name])
        if len(own) < 2:
            raise InputError(f"{localiser} has 1 image of {domain}. Give 2 or more of each domain.")
        own.check()
    return domains, categories


@functools.lru_cache(1)
def _generated_domains(seed: int) -> tuple[dict[str, Images], dict[str, list[str]]]:
    """What `_open` gives, from the embedded generator. Kept for the next model."""
    generator = load_generator()
    objects = [name for name in generator.classes if name not in FACE_CLASSES]
    classes = {"faces": list(FACE_CLASSES), "objects": objects}
    draws = zip(classes, jax.random.split(seeded_key(seed)), (GENERATED_FACES, PHOTOS), strict=True)
    return {
        name: to_8_bit(render(generator, generator.sample(key, count, classes[name])))
        for name, key, count in draws
    }, classes


def _tuning(model: TDANN) -> orientation.Tuning:
    by_orientation = np.split(gratings.gratings(model.image_size), gratings.SHAPE[0])
    curves, peaks = [], []
    for images in track(by_orientation, "Orientation: showing gratings", len(by_orientation)):
        with quiet():
            seen = np.asarray(model(images, V1))
        curves.append(seen.mean(0, np.float64))
        peaks.append(seen.max(0))
    return orientation.orientation_tuning(curves, np.max(peaks, 0))


def _blocks(key: jax.Array, model: TDANN, photos: Images) -> dict[str, Summary]:
    """Only the activations of the neighbourhoods' units are kept."""
    square_key, control_key = jax.random.split(key)
    widths_mm = {layer: tile_mm(layer, model.shape_of(layer)[1]) for layer in LAYERS}
    positions_mm = {layer: np.asarray(model.sheet_of(layer).positions_mm) for layer in LAYERS}
    members = {
        layer: neighbourhoods(square_key, positions_mm[layer], widths_mm[layer], NEIGHBOURHOODS)
        for layer in LAYERS
    }
    batches = [
        {layer: seen[layer][:, units] for layer, units in members.items()}
        for _, seen in model.stream(photos, LAYERS)
    ]
    return {
        layer: summarise_block(
            numpy_rng(control_key),
            np.concatenate([batch[layer] for batch in batches]).swapaxes(0, 1),
            positions_mm[layer][units],
            widths_mm[layer],
        )
        for layer, units in members.items()
    }
