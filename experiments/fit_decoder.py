"""Make the embedded percept decoder. To fit one to your own model, use `topojax percepts`."""

import argparse

import jax

import topojax as tj

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", required=True, help="the folder for decoder.safetensors")
parser.add_argument("--images", type=int, default=8000)
parser.add_argument("--held-out", type=int, default=500)
parser.add_argument("--rank", type=int, default=128)
options = parser.parse_args()

model, generator = tj.load_model(), tj.load_generator()
fit_key, test_key = jax.random.split(jax.random.key(2))
with tj.progress_bars():
    latents = generator.sample(fit_key, options.images)
    tj.Decoder.fit(model, generator, latents, options.rank).save(options.out)
    held_out = generator.sample(test_key, options.held_out)
    r2 = tj.load_decoder(options.out).r2(model, generator, held_out)
print(f"held-out R²: {r2:.3f}")
