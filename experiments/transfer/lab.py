"""A lab with the independent subject: it records, plans, and runs conditions.

All that takes long is kept in `--out`, so the scripts share it, and resume when run again.
Results are kept by name: after a change to the code or the options, give a new folder.
"""

import argparse
import json
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import animal
import jax
import numpy as np

import topojax as tj
from topojax_hardware.files import new_file, save_json

Result = dict[str, Any]
"""One condition: its `channel`, `predicted` ΔAUCs by name, and the subject's `sham` and
`stimulated` P(last), as (side, sequence, level)."""


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("photos", type=Path, help="Caltech-101, for the subject's layout")
    parser.add_argument("--out", type=Path, required=True)
    return parser


class Lab:
    def __init__(self, photos: Path, out: Path) -> None:
        self.photos, self.out = photos, out

    @cached_property
    def model(self) -> tj.TDANN:
        return tj.load_model()

    @cached_property
    def generator(self) -> tj.Generator:
        return tj.load_generator()

    @cached_property
    def brain(self) -> tj.TDANN:
        return animal.network(self.out / "subject", self.photos)

    @cached_property
    def stimuli(self) -> Any:
        if (folder := self.out / "stimuli").exists():
            return tj.load_stimuli(folder)
        return tj.write_stimuli(folder, self.generator, animal.REFERENCE_IMAGES)

    def reference_activations(self, name: str) -> np.ndarray:
        """Of the "brain" or the "model"."""
        if not (path := self.out / f"{name}.npy").exists():
            with new_file(path) as scratch:
                np.save(scratch, getattr(self, name).view(self.stimuli.images)["layer4.1"])
        return np.load(path)

    def implant(self, seed: int) -> tuple[tj.Subject, tj.Recording]:
        """The subject with an array, and its passive viewing."""
        subject = animal.implanted(self.brain, seed)
        clean = subject.clean_responses(self.reference_activations("brain"))
        key = jax.random.key(1000 + seed)
        return subject, subject.record(key, clean, animal.REPEATS, self.stimuli.ids)

    def kept(self, name: str, compute: Callable[[], Any]) -> Any:
        if not (path := self.out / f"{name}.json").exists():
            save_json(path, compute())
        return json.loads(path.read_text(encoding="utf-8"))

    def draw(self, sequences: tj.Sequences, subject: tj.Subject) -> tuple[tj.TwoAFC, tj.TwoAFC]:
        """The model's task on sequences, and the subject's on their 8-bit files."""
        task = tj.TwoAFC(self.model, self.generator, sequences)
        with tempfile.TemporaryDirectory() as folder:
            (written,) = tj.write_plan(folder, task, dose_at([[5, 5]])).conditions
            files = [[Path(folder, name) for name in each.images] for each in written.sequences]
            return task, subject.view(files)


def dose_at(site_mm: Any) -> tj.Electrical:
    return tj.Electrical.each(site_mm, animal.CURRENT_UA, animal.FREQUENCY_HZ)


def stimulate(
    subject: tj.Subject, seen: tj.TwoAFC, channels: Sequence[int], predicted: Mapping[str, float]
) -> Result:
    """The channels share the current, and so the charge."""
    pulses = dict.fromkeys(channels, (animal.CURRENT_UA / len(channels), animal.FREQUENCY_HZ))
    return {
        "channel": channels[0],
        "predicted": dict(predicted),
        "sham": subject.p_last(seen).tolist(),
        "stimulated": subject.p_last(seen, pulses).tolist(),
    }


def curves(results: Iterable[Result]) -> np.ndarray:
    """The subject's P(last), as (condition, sham and stimulated, level)."""
    return np.array([np.mean([each["sham"], each["stimulated"]], (1, 2)) for each in results])


def delta_auc(p_last: np.ndarray) -> np.ndarray:
    return np.trapezoid(p_last[..., 1, :] - p_last[..., 0, :], dx=1 / (p_last.shape[-1] - 1))


def sham_accuracy(p_last: np.ndarray) -> np.ndarray:
    return (1 - p_last[..., 0, 0] + p_last[..., 0, -1]) / 2


def run_trials(results: Sequence[Result], trials: int = animal.TRIALS, seed: int = 0) -> tj.Trials:
    """The subject's choices, with each condition's trials spread evenly over its cells."""
    rng, rows = np.random.default_rng(seed), []
    for site, each in enumerate(results):
        p_last = np.array([each["sham"], each["stimulated"]])
        cells = np.resize(rng.permutation(p_last.size), trials)
        arm, _, _, level = np.unravel_index(cells, p_last.shape)
        rows.append([arm, level, rng.random(trials) < p_last.flat[cells], np.full(trials, site)])
    arm, level, choice, site = np.concatenate(rows, 1)
    return tj.Trials.from_arrays(arm, level, choice, site=np.char.mod("%03d", site))
