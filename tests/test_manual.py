"""The manual's links, commands and API reference match the files and the code."""

import re
import runpy
from pathlib import Path

import pytest
import typer

from topojax.cli.app import app as topojax_app
from topojax_hardware.cli import app as rig_app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
OPTION = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*(?![\w-])")


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them of headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    links = re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)]*))?\)", prose(page))
    targets = [(page.parent / path if path else page, anchor) for path, anchor in links]
    return [
        f"{page.name}: {target.name}#{anchor}"
        for target, anchor in targets
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]


def test_links_and_their_anchors_resolve(tmp_path):
    assert [link for page in PAGES for link in broken_links(page)] == []
    (page := tmp_path / "a.md").write_text("# A lab's\n[](#a-labs) [](a.md#b) [](c.md)")
    assert broken_links(page) == ["a.md: a.md#b", "a.md: c.md#"]


def options_of(command):
    return {
        "--help",
        *(name for each in command.params for name in each.opts + each.secondary_opts),
    }


def options_under(command):
    below = getattr(command, "commands", {}).values()
    return options_of(command).union(*map(options_under, below))


@pytest.fixture(scope="module")
def programs():
    apps = {"topojax": topojax_app, "topojax-rig": rig_app}
    return {name: typer.main.get_command(app) for name, app in apps.items()}


def unknown_in(line, programs):
    """The commands and options of one line that do not exist."""
    first, *words = line.partition(" #")[0].split()
    command = programs[first]
    while hasattr(command, "commands") and words and words[0][0].islower():
        if (command := command.commands.get(word := words.pop(0))) is None:
            return [word]
    return sorted(set(OPTION.findall(" ".join(words))) - options_of(command))


def test_the_commands_that_are_shown_exist(programs):
    found = {}
    for page in PAGES:
        blocks = FENCED.findall(page.read_text(encoding="utf-8"))
        shell = "".join(text for kind, text in blocks if kind == "sh").replace("\\\n", " ")
        for line in [*shell.splitlines(), *re.findall(r"`([^`]+)`", prose(page))]:
            if re.match(r"topojax(-rig)?\s", line):
                found[f"{page.name}: {line}"] = unknown_in(line, programs)
    assert len(found) > 50 and {line: names for line, names in found.items() if names} == {}
    assert unknown_in("topojax perceptography next x --rigg a", programs) == ["--rigg"]


def test_the_options_that_are_named_exist(programs):
    scripts = [*ROOT.glob("experiments/**/*.py"), *ROOT.glob("benchmarks/*.py")]
    known = {"--shm-size", "--gpus-per-task"}  # Docker's and Slurm's
    known = known.union(*map(options_under, programs.values()))
    for script in scripts:  # argparse spells an option out, and Typer makes it of a parameter
        text = script.read_text(encoding="utf-8")
        known |= {*OPTION.findall(text), *(f"--{name}" for name in re.findall(r"(\w+): ", text))}
    known = {name.replace("_", "-") for name in known}
    named = {(page.name, name) for page in PAGES for name in OPTION.findall(prose(page))}
    assert sorted(each for each in named if each[1] not in known) == []


def test_the_api_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "make_api.py"))
    written = script["PAGE"].read_text(encoding="utf-8")
    assert written == script["page"](), "Run: python docs/make_api.py"
