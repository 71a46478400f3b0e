"""Does a network with other weights see more of a face in percepts as the current rises?"""

import argparse

import jax
import numpy as np
from scipy.stats import mannwhitneyu

import topojax as tj

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("caltech", help="Caltech-101, to fit and check the face score")
parser.add_argument("floc", help="fLoc, to find face sites and to check the score again")
parser.add_argument("--judge", default="timm/resnet18.a1_in1k", help="a ResNet-18's weights")
parser.add_argument("--photos", type=int, default=200, help="of each kind, to fit on")
parser.add_argument("--sites", type=int, default=12)
parser.add_argument("--images", type=int, default=7, help="at each site")
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()
rng = np.random.default_rng(options.seed)


def photos(images: tj.ImageSet, among: range, count: int) -> np.ndarray:
    return images.take(rng.permutation(among)[:count]).read(128) / np.float32(255)


caltech = tj.open_images(options.caltech)
names = np.char.lower(caltech.names)
faces = caltech.take(np.flatnonzero(np.char.find(names, "faces_easy/") >= 0))
others = caltech.take(np.flatnonzero(np.char.find(names, "face") < 0))
# In the order of their names, so that the last third is of other people and other categories.
early, late = zip(
    *(np.split(range(len(x)), [2 * len(x) // 3]) for x in (faces, others)), strict=True
)
fitted = [photos(*kind, options.photos) for kind in zip((faces, others), early, strict=True)]
judge = tj.FaceScore.fit(tj.load_resnet(options.judge), *fitted)

localiser = tj.Localiser.open(options.floc)
checks = {
    "Held-out Caltech-101": zip((faces, others), late, strict=True),
    "fLoc": ((kind, range(len(kind))) for kind in (localiser.faces, localiser.others)),
}
for name, kinds in checks.items():
    high, low = (judge(photos(*kind, options.photos // 2)) for kind in kinds)
    auc = mannwhitneyu(high, low).statistic / (len(high) * len(low))
    print(f"{name}: faces score {high.mean():.2f}, others {low.mean():.2f}; AUC {auc:.3f}")

networks = tj.load_model(), tj.load_generator(), tj.load_decoder()
face_d_prime = localiser.d_prime(networks[0])
for mode in ("additive", "multiplicative"):
    sizes = {"sites": options.sites, "images": options.images}
    key = jax.random.key(options.seed)
    scores = tj.score_facephenes(key, networks, judge, face_d_prime, mode=mode, **sizes)
    print(f"\n{mode}: the score is {scores.sham.mean():.3f} at 0 µA. Its rise, with 95% intervals:")
    print(" " * 34, *(f"{current:g} µA".ljust(23) for current in scores.currents_ua))
    contrasts = [("face sites", other) for other in ("control sites", "shuffled fields")]
    for row in [(name,) for name in scores.stimulated] + contrasts:
        cells = ("{:+.3f} [{:+.3f}, {:+.3f}]".format(*each) for each in scores.rise(*row))
        print(f"{' less '.join(row):34}", *cells, flush=True)
