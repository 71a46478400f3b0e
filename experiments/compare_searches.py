"""Both searches on observers with other weights than the search's, then the paper's experiments.

Finished searches are kept, so run it again to resume. docs/perceptography.md has what it found.
"""

import argparse
import json
import shutil
from pathlib import Path

import numpy as np

import topojax as tj
from topojax import perceptography as pg

POWERS_MW = (1.5, 6.0)
SHARED_SITE_MM = (5.0, 5.0)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--observer", required=True, help="a layout of timm/resnet18.a1_in1k")
parser.add_argument("--out", type=Path, required=True)
parser.add_argument("--seeds", type=int, nargs="*", default=range(5, 10), help="of the comparison")
parser.add_argument("--power-seeds", type=int, default=3, help="for one site at two powers")
parser.add_argument("--max-trials", type=int, default=12_000)
options = parser.parse_args()
observer = tj.load_model(options.observer)


def search(name: str, site_mm: tuple[float, float] | None = None, **settings: object) -> float:
    """The trials to a confirmed perceptogram, or infinity."""
    folder = options.out / name
    if not (folder / "summary.json").exists():
        shutil.rmtree(folder, ignore_errors=True)  # one of ours, which was interrupted
        pg.simulate(
            folder,
            pg.Settings(**settings),
            observer,
            max_trials=options.max_trials,
            site_mm=site_mm,
        )
    found = json.loads((folder / "summary.json").read_text(encoding="utf-8"))
    print(
        "{name}: {trials:,} trials in {rounds} rounds, confirmed at {confirmed_false_alarm_rate}; "
        "random images {random_false_alarm_rate:.1%} and {random_hit_rate:.1%}".format(
            name=name, **found
        ),
        flush=True,
    )
    return found["trials"] if found["confirmed"] else np.inf


methods, seeds = ("guided", "ahab"), options.seeds
costs = [[search(f"{m}-{seed}", method=m, seed=seed) for m in methods] for seed in seeds]
if costs:
    guided, ahab = np.median(costs, 0)
    print(f"Medians: guided {guided:,.0f}, Ahab {ahab:,.0f}, a share of {guided / ahab:.2f}")
for seed in range(options.power_seeds):
    for power_mw in POWERS_MW:
        search(f"power-{power_mw:g}-{seed}", SHARED_SITE_MM, seed=seed, power_mw=power_mw)
print(f"Figures: topojax perceptography report {options.out}/* --out report")
