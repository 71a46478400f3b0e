import json
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import topojax as tj


@pytest.fixture
def folder(real_task, generator, tmp_path):
    (tmp_path / "pictures").mkdir()
    for level, image in enumerate(tj.render(generator, real_task.sequences.latents[0])):
        Image.fromarray(np.uint8(255 * image)).save(tmp_path / "pictures" / f"morph_{level}.png")


def check_report(path, figures):
    page = path.read_text(encoding="utf-8")
    links = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert all(link.startswith("data:") for link in links)
    assert sum(link.startswith("data:image/png") for link in links) == figures


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "topojax", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(name in done.stdout for name in ("demo", "sweep", "optimize"))
    assert not re.search(r"\| +(jax|numpy|matplotlib)$", done.stderr, re.MULTILINE)


def test_sweep_saves_what_the_library_gives(topojax, folder, model, tmp_path):
    dose = "--current 50,500 --mode multiplicative --pictures-only"
    line = f"sweep --out scan.nc --images pictures --grid 3 {dose}"
    status, output = topojax(line)
    assert (status, "Scored 18 candidates" in output.out) == (0, True)
    candidates = tj.Electrical.product(model.sheet.grid(3), [50, 500], mode="multiplicative")
    expected = tj.sweep(tj.TwoAFC.from_folder(model, "pictures"), candidates).delta_auc
    np.testing.assert_allclose(tj.open_result("scan.nc").delta_auc, expected, atol=1e-7)
    assert "scan.nc exists" in topojax(line)[0]


def test_optimize_several_contacts_on_a_folder(topojax, folder, tmp_path):
    options = (
        "--grid 8 --contacts 2 --starts 2 --steps 10 --charge-budget-nc 25.5 --min-spacing-mm 2"
    )
    assert topojax(f"optimize --out plan --images pictures {options}")[0] == 0
    first, second = tj.Plan.load("plan/plan.json").conditions[0].contacts
    assert first.current_ua + second.current_ua <= 150
    assert np.hypot(*np.subtract(first.site_mm, second.site_mm)) >= 2
    check_report(tmp_path / "plan" / "report.html", figures=4)


def test_a_contact_that_gets_no_charge_is_left_out(topojax, folder):
    options = "--grid 8 --contacts 2 --starts 2 --steps 10 --charge-budget-nc 3.4"
    assert topojax(f"optimize --out plan --images pictures {options} --current 10")[0] == 0
    (contact,) = tj.Plan.load("plan/plan.json").conditions[0].contacts
    assert 19 <= contact.current_ua <= 20


@pytest.mark.slow
def test_optimize_on_ranked_sequences(topojax, tmp_path):
    sizes = "--sequences 1 --candidates 2 --reference 14 --grid 8 --steps 10"
    status, output = topojax(f"optimize --out plan --over site,current --tuned-to 5,8 {sizes}")
    assert (status, "gradient steps" in output.err) == (0, True)
    summary = json.loads((tmp_path / "plan" / "summary.json").read_text())
    plan = tj.Plan.load("plan/plan.json")
    assert summary["delta_auc"]["optimized"] == plan.conditions[0].prediction.delta_auc
    assert summary["delta_auc"]["optimized"] > tj.open_result("plan/sweep.nc").delta_auc.max() > 0
    check_report(tmp_path / "plan" / "report.html", figures=5)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sweep --current nan", "--current is nan. Give finite"),
        ("sweep --current -5", "is -5. Give"),
        ("sweep --current 50,-5", "is -5. Give"),
        ("sweep --current 50uA", "'50uA'. Give numbers"),
        ("sweep --current 150", "150, above the limit of 100"),
        ("sweep --site 12,5", "(12, 5), off the sheet. Give x from 0 to 10 mm"),
        ("sweep --site 5", "--site is 5. Give x and y"),
        ("sweep --layer V4", "layer 'V4'. Choose from layer1.0"),
        ("sweep --power 3", "--method electrical does not take"),
        ("sweep --images nowhere", "nowhere is not a folder"),
        ("sweep --noise nan", "noise is nan"),
        ("optimize --current 150", "150, above the limit of 100"),
        ("optimize --over colour", "'colour'. Choose from site_mm"),
        ("optimize --tuned-to 5,80", "(5, 80), off the sheet"),
        ("optimize --contacts 20 --over site", "170 nC"),
        ("optimize --steps 0", "steps is 0. Give"),
    ],
)
def test_bad_input_ends_with_one_message_and_writes_nothing(topojax, tmp_path, line, message):
    status, _ = topojax(f"{line} --out result")
    assert status.startswith("Error: ")
    assert message in status
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_the_demo(tmp_path):
    out = tmp_path / "a folder é"
    subprocess.run([sys.executable, "-m", "topojax", "demo", "--out", out], check=True)
    summary = json.loads((out / "summary.json").read_text())
    scores = summary["delta_auc"]
    assert scores["optimized"] > 3 * scores["ranked"] > 3 * abs(scores["random"])
    assert summary["sham_accuracy"]["optimized"] >= summary["sham_accuracy"]["ranked"]
    assert tj.open_result(out / "sweep.nc").delta_auc.size >= 4096
    assert 50 < tj.Plan.load(out / "plan.json").conditions[0].contacts[0].current_ua <= 100
    check_report(out / "report.html", figures=6)
    export = ["export", out / "plan.json", "--rig", out / "rig.toml", "--out", out / "bundle"]
    subprocess.run([sys.executable, "-m", "topojax", *export], check=True)
