"""How often an array on the independent subject matches the model, where it has no true pose."""

import numpy as np
from lab import Lab, arguments

import topojax as tj

parser = arguments(__doc__)
parser.add_argument("--implants", type=int, default=20)
options = parser.parse_args()
lab = Lab(options.photos, options.out)
features, found = lab.reference_activations("model"), []
print("implant  held-out r: array  own sites  SD above shuffled channels  strays  no match")
for seed in range(options.implants):
    subject, recording = lab.implant(seed)
    placed = tj.place(features, lab.model.sheet, recording, subject.array)
    found.append([placed.score, np.nanmean(placed.unbound_r), len(placed.strays), placed.matched])
    print(
        f"{seed:7}  {placed.score:17.3f}  {found[-1][1]:9.3f}  {placed.wiring_null.sd_above:26.1f}"
        f"  {len(placed.strays):6}  {placed.mismatch or ''}",
        flush=True,
    )
array_r, own_r, strays, matched = np.transpose(found)
print(
    f"No match: {(matched == 0).sum()} of {len(found)}. Median r: {np.median(array_r):.2f} as an "
    f"array, {np.median(own_r):.2f} on their own. Median strays: {np.median(strays):g}."
)
