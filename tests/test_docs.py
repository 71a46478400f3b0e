"""The examples in the docs, and the scripts, run as written."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import topojax as tj

ROOT = Path(__file__).parent.parent


def run_examples(page):
    blocks = re.findall(
        r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL
    )
    names = {"__name__": "__main__"}
    exec("\n".join(blocks), names)
    return names


@pytest.mark.slow
def test_the_readme(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_examples("README.md")
    (condition,) = tj.Plan.load(tmp_path / "my-plan" / "plan.json").conditions
    assert condition.prediction.delta_auc > 2 * names["scan"].delta_auc.max() > 0


@pytest.mark.slow
def test_the_guide(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_examples("docs/guide.md")
    assert names["starts"].current_ua.max() <= 100
    assert names["pair"].top().current_ua.sum() <= 100
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "my-plan",
        "percepts.png",
        "scan.nc",
    ]


@pytest.mark.slow
def test_your_own_model_field_objective_and_generator(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_examples("docs/your-own.md")
    best, tuned = names["best"], names["tuned"]
    assert best.delta_auc.max() > names["scan"].delta_auc.max() > 0
    assert tuned.delta_auc.max() > names["task"].delta_auc(names["own"]).max()
    assert names["cheap"].top().current_ua < best.top().current_ua
    it = names["made"].summary["layers"]["layer4.1"]
    assert it["loss_after"] < it["loss_before"]
    assert names["mixed"].activations.shape == (2, 7, 512 * 2 * 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("sweep.py --sequences 1 --grid 4 --out scan.nc", "frequency_hz"),
        (
            "site_search.py --site 5 8 --reference 14 --candidates 2 --keep 1 --steps 2 --grid 8",
            "both by",
        ),
        ("fit_decoder.py --out decoder --images 14 --held-out 7 --rank 4", "held-out"),
    ],
)
def test_the_scripts(tmp_path, line, expected):
    script, *arguments = line.split()
    command = [sys.executable, ROOT / "experiments" / script, *arguments]
    assert expected in subprocess.check_output(command, cwd=tmp_path, text=True)
