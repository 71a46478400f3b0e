"""The paper's grids of percepts: sites of high and low face selectivity, at rising currents."""

import itertools
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from topojax.core.checks import decimals, floats, seeded_key, whole
from topojax.core.progress import stage
from topojax.data.weights import fingerprint
from topojax.generators.embedded import FACE_CLASSES, ClassGAN
from topojax.generators.protocol import render
from topojax.maps.selectivity import patch_centre, sites_along_y
from topojax.models.tdann import TDANN
from topojax.percepts import localiser
from topojax.percepts.decoder import MAX_IMAGES, Decoder, load_decoder, perceive
from topojax.perturb.base import Mode
from topojax.perturb.fields import Electrical
from topojax.sheet.geometry import Sheet
from topojax_hardware import InputError, __version__
from topojax_hardware.files import save_json

CURRENTS_UA = (0, 100, 300, 500, 1000)
FIGURE_9_CURRENTS_UA = (0, 100, 500, 1000)
DEMO_CLASSES = ("cougar_face", "rooster")
SITES = 5
DEFAULT_SHOWN = 4
MAX_SHOWN = 24
MAX_CURRENTS = 12
HELD_OUT_IMAGES = 504
SUMMARY_VERSION = 1


@dataclass(frozen=True)
class Facephenes:
    shown: np.ndarray
    """`(image, height, width, 3)`"""
    percepts: np.ndarray
    """`(site, current, image, height, width, 3)`"""
    site_mm: np.ndarray
    site_names: tuple[str, ...]
    currents_ua: tuple[float, ...]

    @classmethod
    def decode(
        cls,
        networks: tuple[TDANN, ClassGAN, Decoder],
        latents: np.ndarray,
        sites_mm: dict[str, np.ndarray],
        currents_ua: Sequence[float],
        mode: Mode = "additive",
    ) -> Self:
        site_mm = np.stack(list(sites_mm.values()))
        with stage("Facephenes"):
            grid = Electrical.product(site_mm, current_ua=currents_ua, mode=mode)
            percepts = np.asarray(perceive(*networks, latents, grid))
        shown = np.asarray(render(networks[1], latents))
        return cls(shown, percepts, site_mm, tuple(sites_mm), tuple(currents_ua))


def facephenes(
    key: jax.Array, model: TDANN, generator: ClassGAN, decoder: Decoder, face_d_prime: np.ndarray
) -> Facephenes:
    """Decode IT under stimulation of its most and of its least face-selective place."""
    signs = {"face site": 1, "control site": -1}
    sites_mm = {name: patch_centre(model.sheet, signs[name] * face_d_prime) for name in signs}
    latents = np.concatenate([generator.sample(key, 1, [name]) for name in DEMO_CLASSES])
    return Facephenes.decode((model, generator, decoder), latents, sites_mm, CURRENTS_UA)


@dataclass(frozen=True, kw_only=True)
class PerceptOptions:
    """The options of `topojax percepts`."""

    decoder: str | None = None
    fit: int | None = None
    localiser: Path | None = None
    faces: Sequence[str] | None = None
    site_mm: Sequence[float] | None = None
    currents_ua: Sequence[float] | None = None
    mode: Mode = "additive"
    classes: Sequence[str] | None = None
    count: int | None = None
    seed: int = 0

    def key(self, purpose: str) -> jax.Array:
        """Each purpose has its own stream, so no seed shows an image that another seed fitted."""
        return jax.random.fold_in(seeded_key(self.seed), zlib.crc32(purpose.encode()))

    @property
    def shown_count(self) -> int:
        least = len(self.classes or ())
        count = least or DEFAULT_SHOWN if self.count is None else self.count
        return whole("The number of images to show", count, max(least, 1), MAX_SHOWN)


@dataclass(frozen=True)
class PerceptStudy:
    """All that the report shows."""

    grid: Facephenes
    """Its sites run from high to low selectivity, and it has the currents of both figures."""
    sheet: Sheet
    face_d_prime: np.ndarray
    summary: dict[str, Any]


def study_percepts(
    folder: Path, model: TDANN, generator: ClassGAN, options: PerceptOptions
) -> PerceptStudy:
    """Decode the paper's grids. Writes `summary.json`, and a decoder that was fitted."""
    _check_early(model.sheet, options)
    classes, latents = _draw_shown(generator, options)
    decoder = _saved_decoder(model, generator, options) if options.fit is None else None
    face_d_prime, localised = _localise(model, generator, options)
    fitted: dict[str, Any] = {"source": options.decoder or "embedded"}
    if decoder is None:
        decoder, fitted = _fit_decoder(folder, model, generator, options)

    sheet = model.sheet
    start_mm = patch_centre(sheet, face_d_prime) if options.site_mm is None else options.site_mm
    site_mm = sites_along_y(sheet, face_d_prime, start_mm, SITES)
    site_d_prime = np.asarray(sheet.record(face_d_prime, site_mm))
    order = np.argsort(-site_d_prime)
    named = {f"site {row}": site_mm[index] for row, index in enumerate(order, 1)}
    currents_5, currents_9 = (
        sorted({0, *(options.currents_ua or paper)})
        for paper in (CURRENTS_UA, FIGURE_9_CURRENTS_UA)
    )
    currents_ua = sorted({*currents_5, *currents_9})
    grid = Facephenes.decode((model, generator, decoder), latents, named, currents_ua, options.mode)
    summary = {
        "format": "topojax-percepts",
        "version": SUMMARY_VERSION,
        "simulated": True,
        "mode": options.mode,
        "images": {"classes": classes, "classes_named": options.classes is not None},
        "sites": [
            {"site_mm": decimals(site_mm[index]), "face_d_prime": float(site_d_prime[index])}
            for index in order
        ],
        "figure_5": {
            "site": int(np.argmin(order)),
            "site_named": options.site_mm is not None,
            "current_ua": currents_5,
        },
        "figure_9": {"current_ua": currents_9},
        "localiser": localised,
        "decoder": fitted,
        "provenance": {
            "seed": options.seed,
            "model_sha256": fingerprint(model),
            "generator_sha256": fingerprint(generator),
            "decoder_sha256": fingerprint(decoder),
            "topojax_version": __version__,
            "jax_version": jax.__version__,
        },
    }
    save_json(folder / "summary.json", summary)
    return PerceptStudy(grid, sheet, face_d_prime, summary)


def _check_early(sheet: Sheet, options: PerceptOptions) -> None:
    """Refuse now what would be refused after minutes of drawing images."""
    if options.fit is not None:
        whole("--fit", options.fit, 3, MAX_IMAGES)
        if options.decoder is not None:
            raise InputError("--fit and --decoder were both given. Give one of them.")
    if options.faces is not None and options.localiser is None:
        raise InputError("--faces names categories of a localiser. Give --localiser too.")
    if options.site_mm is not None:
        sheet.check_sites(floats("site_mm", options.site_mm, "2"))
    if options.currents_ua is not None:
        whole("The number of currents", len(options.currents_ua), high=MAX_CURRENTS)
        Electrical.product(sheet.grid(1), current_ua=options.currents_ua, mode=options.mode)


def _draw_shown(generator: ClassGAN, options: PerceptOptions) -> tuple[list[str], np.ndarray]:
    """The first draws of the seed, with their classes. Nothing is picked by how it turns out."""
    if options.classes is None:
        objects = localiser.object_classes(generator)
        drawn = jax.random.permutation(options.key("classes"), len(objects))
        names = [objects[index] for index in np.asarray(drawn)]
    else:
        spelled = {name.casefold(): name for name in generator.classes}
        names = [spelled.get(name.casefold(), name) for name in options.classes]
    classes = list(itertools.islice(itertools.cycle(names), options.shown_count))
    keys = (options.key(f"shown {index}") for index in itertools.count())
    return classes, np.concatenate([generator.sample(next(keys), 1, [name]) for name in classes])


def _saved_decoder(model: TDANN, generator: ClassGAN, options: PerceptOptions) -> Decoder:
    decoder = load_decoder(options.decoder or "embedded")
    if not decoder.belongs_to(model, generator):
        which = f"decoder in {options.decoder}" if options.decoder else "embedded decoder"
        raise InputError(
            f"The {which} was fitted to another model. Give that model with --model, or fit a "
            "decoder to this one, as with --fit 4000."
        )
    return decoder


def _fit_decoder(
    folder: Path, model: TDANN, generator: ClassGAN, options: PerceptOptions
) -> tuple[Decoder, dict[str, Any]]:
    count = whole("--fit", options.fit)
    with stage("Decoder"):
        fitted = Decoder.fit(model, generator, generator.sample(options.key("fit"), count))
    fitted.save(folder)
    decoder = load_decoder(folder)  # at the file's precision, so that reuse gives the same pictures
    held_out = generator.sample(options.key("held out"), min(count, HELD_OUT_IMAGES))
    return decoder, {
        "source": "fitted",
        "images": count,
        "penalty": fitted.penalty,
        "held_out_images": len(held_out),
        "held_out_r2": decoder.r2(model, generator, held_out),
    }


def _localise(
    model: TDANN, generator: ClassGAN, options: PerceptOptions
) -> tuple[np.ndarray, dict[str, Any]]:
    if options.localiser is None:
        return localiser.generated_d_prime(options.key("face map"), model, generator), {
            "source": None,
            "face_categories": FACE_CLASSES,
            "face_images": localiser.GENERATED_FACES,
            "other_images": localiser.GENERATED_OTHERS,
        }
    photos = localiser.Localiser.open(options.localiser, options.faces)
    return photos.d_prime(model), {
        "source": str(options.localiser),
        "face_categories": photos.face_categories,
        "face_images": len(photos.faces),
        "other_images": len(photos.others),
        "other_categories": photos.other_categories,
        "left_out": photos.left_out,
    }
