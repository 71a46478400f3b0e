"""Plant poses on the embedded model and recover them; then try noise, and scrambled channels."""

import argparse
from dataclasses import replace

import jax
import numpy as np

import topojax as tj

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--images", type=int, default=4000)
parser.add_argument("--subjects", type=int, default=20)
options = parser.parse_args()

model, array = tj.load_model(), tj.load_array("8x8")
seen = tj.Reference.sample(
    jax.random.key(0), model, tj.load_generator(), options.images
).activations
errors, matches = [], []
for seed in range(options.subjects):
    pose_key, noise_key = jax.random.split(jax.random.key(100 + seed))
    subject = tj.Subject.sample(pose_key, model, array, reliability=0.5)
    clean = subject.clean_responses(seen)
    recording = subject.record(noise_key, clean)
    noise = replace(subject, traits=tj.Traits(reliability=0)).record(noise_key, clean)
    order = np.random.default_rng(seed).permutation(array.channels)
    scrambled = replace(recording, channels=tuple(order.tolist()))
    placed = [tj.place(seen, model.sheet, each, array) for each in (recording, noise, scrambled)]
    matches.append([each.matched for each in placed])
    turn_deg = (placed[0].pose.angle_deg - subject.pose.angle_deg + 180) % 360 - 180
    site_mm = np.linalg.norm(placed[0].site_mm - subject.site_mm, axis=-1).max()
    errors.append((site_mm, abs(turn_deg)))

print("Worst error of any electrode {:.3f} mm, and of the angle {:.2f}°".format(*np.max(errors, 0)))
print(
    "Matches: {} planted, {} noise, {} scrambled".format(*np.sum(matches, 0)), f"of {len(matches)}"
)
