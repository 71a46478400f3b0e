"""Afraz 2006: does stimulation bias choices towards "face" more at face-selective sites?"""

import argparse

import pandas as pd

import topojax as tj

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("caltech", help="Caltech-101, as a folder or a zip")
parser.add_argument("--model", default="embedded")
parser.add_argument("--readout", default="ridge", help="or correlation")
parser.add_argument("--repeats", type=int, default=5)
options = vars(parser.parse_args())

found = tj.validate(tj.load_model(options.pop("model")), "afraz2006", **options)
print(found, "\n\nThe additive shift in % signal, by the site's face d′:")
sites = pd.concat(
    pd.DataFrame({"d′": each["face_d_prime"], "shift": each["effect"]})
    for each in found.points("afraz2006")
)
print(sites.groupby(pd.qcut(sites["d′"], 6), observed=True)["shift"].agg(["mean", "std"]).round(2))
