"""Time an array's placement beside PyTorch, in one run, on the embedded IT sheet."""

import argparse
import functools
import json
from pathlib import Path

import jax
import numpy as np

import topojax as tj
from run import median_seconds, seconds
from topojax_hardware.files import new_file
from torch_placement import torch_place


def smooth_activations(sheet: tj.Sheet, images: int) -> np.ndarray:
    """Random patterns on the sheet. Speed does not depend on their values."""
    rng = np.random.default_rng(0)
    waves = np.cos(rng.normal(0, 1.5, (64, 2)) @ sheet.positions_mm.T + rng.uniform(0, 7, (64, 1)))
    return np.maximum(np.float32(rng.normal(size=(images, 64))) @ np.float32(waves), 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a new JSON file")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    model, results = tj.load_model(), []
    with new_file(options.out) as scratch:
        for name, images in (("8x8", 4000), ("10x10", 400)):
            array, activations = tj.load_array(name), smooth_activations(model.sheet, images)
            subject = tj.Subject.sample(jax.random.key(0), model, array)
            recording = subject.record(jax.random.key(1), subject.clean_responses(activations))
            ours = functools.partial(tj.place, activations, model.sheet, recording, array)
            places_mm = (model.sheet.positions_mm, np.array(array.positions_mm))
            theirs = functools.partial(torch_place, activations, recording.means(), *places_mm)
            first_call_s = seconds(ours)
            for site_mm in (ours().site_mm, theirs()[0]):
                np.testing.assert_allclose(site_mm, subject.site_mm, atol=0.1)
            times = median_seconds({"ours": ours, "theirs": theirs}, options.repeats)
            results.append(
                {
                    "name": f"placement, {name}, {images:,} images",
                    "ratio": times["theirs"] / times["ours"],
                    "baseline": "PyTorch, same algebra",
                    "seconds": times["ours"],
                    "first_call_s": first_call_s,
                    "baseline_seconds": times["theirs"],
                }
            )
            print(results[-1])
        scratch.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
