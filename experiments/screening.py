"""How much of the exhaustive top 30 a screen keeps: about 20 minutes a channel on two cores."""

import argparse

import jax
import numpy as np

import topojax as tj

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--images", type=int, default=4000)
parser.add_argument("--keep", type=int, default=30)
parser.add_argument("--channels", type=int, default=1)
parser.add_argument("--seed", type=int, default=1)
options = parser.parse_args()

# A plan for 64 electrodes and 4 sites draws 2% of 64 channels' images, and gives three quarters of
# them to the 4 winners: 24% of each winner's own.
SHARES = (0.02, 0.08, 0.16, 0.24)


class Remembering:
    """The model, drawing no image twice, so that each screen replays the exhaustive search."""

    def __init__(self, model: tj.TDANN) -> None:
        self.model = model
        self.seen: dict[bytes, np.ndarray] = {}

    def respond(self, generator: tj.Generator, latents: np.ndarray, layers: tuple[str]) -> dict:
        if new := [z for z in latents if z.tobytes() not in self.seen]:
            rows = self.model.respond(generator, new, layers)[layers[0]]
            self.seen |= {z.tobytes(): row for z, row in zip(new, rows, strict=True)}
        return {layers[0]: np.stack([self.seen[z.tobytes()] for z in latents])}


model, generator, array = tj.load_model(), tj.load_generator(), tj.load_array("8x8")
pose_key, noise_key = jax.random.split(jax.random.key(options.seed))
reference = tj.Reference.sample(jax.random.key(0), model, generator, options.images)
subject = tj.Subject.sample(pose_key, model, array, reliability=0.5)
recording = subject.record(noise_key, subject.clean_responses(reference.activations))
placement = tj.place(reference.activations, model.sheet, recording, array)
directions = tj.latent_directions(reference.latents, recording)

print("channel  share  images  slope-to-noise  kept    ΔAUC  kept")
for row in tj.spaced_set(array.positions_mm, tj.reliability(recording))[: options.channels]:
    site_mm, remembering, best = placement.site_mm[row], Remembering(model), None
    for share in (None, *SHARES):
        # As in a plan, the images that score the kept sequences count too.
        budget = share and max(0, int(7 * (share * options.images - options.keep)))
        ranking = tj.rank_sequences(
            remembering, generator, reference, site_mm, options.keep,
            direction=directions[row], budget=budget,
        )  # fmt: skip
        task = tj.TwoAFC(model, generator, ranking.sequences)
        effect = task.delta_auc(tj.Electrical.each(site_mm, current_ua=50))[0]
        found = np.array([ranking.slope_to_noise.mean(), effect])
        best = found if best is None else best
        kept = found / best
        print(
            f"{array.channels[row]:7}  {share or 1:5.0%}  {ranking.images_drawn:6,}  "
            f"{found[0]:14.2f}  {kept[0]:4.0%}  {found[1]:.4f}  {kept[1]:4.0%}",
            flush=True,
        )
