"""Rajalingham 2019: does muscimol impair object recognition, and alike at nearby sites?"""

import argparse

import numpy as np

import topojax as tj

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("caltech", help="Caltech-101, as a folder or a zip")
parser.add_argument("--model", default="embedded")
parser.add_argument("--repeats", type=int, default=5)
options = parser.parse_args()

name, model = "rajalingham2019", tj.load_model(options.model)
found = tj.validate(model, name, caltech=options.caltech, repeats=options.repeats)
print(found, "\n\nThe similarity of multiplicative deficits:")
print("mm      ", *(f"{mm:5.1f}" for mm in found.points(name)[0]["distance_mm"]))
for positions in ("model", "shuffled"):
    curves = [each["similarity"] for each in found.points(name, "multiplicative", positions)]
    print(f"{positions:8}", *(f"{r:5.2f}" for r in np.mean(curves, 0)))
