"""The perceptography paper's check of DaVinci: how nearly it draws photos that it never saw."""

import argparse
from pathlib import Path

import jax
import numpy as np
from PIL import Image

import topojax as tj
from topojax import perceptography as pg
from topojax.generators.protocol import to_8_bit
from topojax_hardware.files import new_file

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("photos", help="a folder or zip, from which targets are drawn")
parser.add_argument("--out", type=Path, required=True, help="a new PNG: targets above copies")
parser.add_argument("--generator", default="embedded")
parser.add_argument("--count", type=int, default=7)
options = parser.parse_args()

generator, photos = tj.load_generator(options.generator), tj.open_images(options.photos)
size = tj.render(generator, generator.sample(jax.random.key(0), 1)).shape[1]
targets = photos.take(np.random.default_rng(0).permutation(len(photos))[: options.count]).read(size)
with new_file(options.out) as scratch:
    copies = [pg.recreate(jax.random.key(i), generator, x / 255) for i, x in enumerate(targets)]
    rows = targets, [to_8_bit(each.image) for each in copies]
    Image.fromarray(np.vstack([np.hstack(row) for row in rows])).save(scratch)
for name in ("start_error", "error"):
    errors = [getattr(each, name) for each in copies]
    print(f"{name}: {np.mean(errors):.1%} of the pixel range, SD {np.std(errors):.1%}")
