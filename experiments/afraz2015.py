"""Afraz 2015: does suppressing face-selective sites make faces harder to tell apart?"""

import argparse

import topojax as tj

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("floc", help="fLoc, as a folder or a zip")
parser.add_argument("--model", default="embedded")
parser.add_argument("--repeats", type=int, default=5)
options = parser.parse_args()

model = tj.load_model(options.model)
found = tj.validate(model, "afraz2015", floc=options.floc, repeats=options.repeats)
print(found, "\n\nThe first repeat's injections of muscimol, multiplicative:")
sites = found.points("afraz2015", "multiplicative")[0]["muscimol"]
for row in sites["face_d_prime"].argsort()[::-1]:
    (x_mm, y_mm), d_prime = sites["site_mm"][row], sites["face_d_prime"][row]
    print(
        f"({x_mm:.1f}, {y_mm:.1f}) mm, face d′ {d_prime:+.1f}: {sites['effect'][row]:+.2f} points"
    )
