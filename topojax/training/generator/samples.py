"""A sheet of a generator's samples, to judge a run by eye."""

import jax
import numpy as np
from PIL import Image, ImageDraw

from topojax.generators.embedded import ClassGAN
from topojax.generators.protocol import render, to_8_bit

MAX_CLASSES = 24
CLASSES_A_ROW = 3
SAMPLES_A_CLASS = 4
CAPTION_PX = 16


def sample_sheet(key: jax.Array, generator: ClassGAN) -> Image.Image:
    """A captioned strip of samples for each class, or for some from the first to the last."""
    count = min(len(generator.classes), MAX_CLASSES)
    names = [
        generator.classes[i] for i in np.linspace(0, len(generator.classes) - 1, count, dtype=int)
    ]
    latents = np.stack([generator.sample(key, SAMPLES_A_CLASS, [name]) for name in names])
    strips = [Image.fromarray(np.hstack(row)) for row in to_8_bit(render(generator, latents))]
    width, height = strips[0].width, strips[0].height + CAPTION_PX
    size = width * min(count, CLASSES_A_ROW), height * -(-count // CLASSES_A_ROW)
    sheet = Image.new("RGB", size, "white")
    for index, (name, strip) in enumerate(zip(names, strips, strict=True)):
        row, column = divmod(index, CLASSES_A_ROW)
        ImageDraw.Draw(sheet).text((column * width + 2, row * height + 2), name, "black")
        sheet.paste(strip, (column * width, row * height + CAPTION_PX))
    return sheet
