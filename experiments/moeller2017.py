"""Moeller 2017: does stimulating a face patch make one face look like another? Simulated only."""

import argparse

import numpy as np

import topojax as tj

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("moeller", help="a folder or a zip with the original Faces/ and Objects/")
parser.add_argument("floc", help="fLoc, to find the face patch")
parser.add_argument("--model", default="embedded")
parser.add_argument("--repeats", type=int, default=5)
options = vars(parser.parse_args())

found = tj.validate(tj.load_model(options.pop("model")), "moeller2017", **options)
print(found, "\n\nPercent correct, without and with additive stimulation:")
for condition in ("faces", "outside", "objects"):
    repeats = [each["percent_correct"][condition] for each in found.points("moeller2017")]
    same, different = (f"{off:.0f} to {on:.0f}" for off, on in np.mean(repeats, 0).T)
    print(f"{condition:8} same {same}, different {different}")
