"""Train the embedded generator again, on Caltech-101. The same command resumes a stopped run."""

import argparse
from collections import defaultdict
from pathlib import Path

import topojax as tj
from topojax.core.checks import one_of, seeded_key, whole
from topojax.data.categories import class_of_each
from topojax.generators.embedded import FACE_CLASSES
from topojax.training.curves import CURVES, read_curves
from topojax.training.generator.options import GeneratorOptions
from topojax.training.generator.run import train_generator

LEFT_OUT = ("BACKGROUND_Google", "garfield", "snoopy")  # clutter, and cartoon characters

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("photos", help="a folder or a zip, with one subfolder a class")
parser.add_argument("--out", type=Path, required=True, help="the folder for generator.safetensors")
parser.add_argument("--steps", type=int, default=GeneratorOptions.steps)
parser.add_argument("--batch", type=int, default=GeneratorOptions.batch)
parser.add_argument("--classes", nargs="+", help="train on these alone")
parser.add_argument("--photos-per-class", type=int, help="train on the first of each class alone")
parser.add_argument("--trunk", default="timm/resnet18.tv_in1k", help="the frozen ResNet-18")
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()

try:
    photos, members = tj.open_images(options.photos), defaultdict(list)
    for index, name in enumerate(class_of_each(photos)):
        members[name].append(index)
    classes = options.classes or list(members)
    for name in classes:
        one_of("class", name, members)
    if options.photos_per_class is not None:
        whole("--photos-per-class", options.photos_per_class)
    chosen = {index for name in classes for index in members[name][: options.photos_per_class]}
    recipe = GeneratorOptions(
        steps=options.steps,
        batch=options.batch,
        left_out=[] if options.classes else [name for name in LEFT_OUT if name in classes],
        favoured=[name for name in FACE_CLASSES if name in classes],
        log_every=min(GeneratorOptions.log_every, max(options.steps // 8, 1)),
    )
    key, trunk = seeded_key(options.seed), tj.load_resnet(options.trunk)
    with tj.progress_bars():
        train_generator(key, photos.take(sorted(chosen)), trunk, options.out, recipe)
except tj.InputError as error:
    parser.error(str(error))
print(read_curves(options.out / CURVES).round(3).to_string(max_rows=20))
