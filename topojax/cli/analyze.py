"""`topojax analyze`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from topojax.cli import options as opt
from topojax.core.text import aligned, printable
from topojax_hardware.files import to_json

if TYPE_CHECKING:
    from topojax.analysis.results import Analysis

app = typer.Typer()

COLUMNS = "Columns, or MWorks variables ('none' ignores one that is there)"
Text = str | None


def _column(text: str, usual: str | None = None) -> Any:
    shown = f"{usual}, if there" if usual else True
    return typer.Option(help=text, metavar="COL", show_default=shown, rich_help_panel=COLUMNS)


def _coding(text: str, metavar: str = "VALUE") -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel="Other codings and formats")


@app.command(
    epilog="Example: topojax analyze monday.csv tuesday.csv --plan plan.json --out runs/results"
)
def analyze(
    logs: Annotated[list[Path], typer.Argument(help="Trial logs: CSV, .xlsx, .mwk2 or .nwb.")],
    plan: Annotated[
        Path | None, typer.Option(help="The plan.json that was run, or its exported folder.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="A folder for the report. Nothing is overwritten.")
    ] = None,
    as_json: opt.Json = False,
    lapse: Annotated[bool, typer.Option("--lapse", help="Also fit a rate of lapses.")] = False,
    resamples: Annotated[int, typer.Option(help="Bootstrap resamples.")] = 2000,
    seed: Annotated[int, typer.Option(help="Seeds the bootstrap.")] = 0,
    stimulated: Annotated[str, _column("1 if stimulated, 0 if sham.")] = "stimulated",
    level: Annotated[str, _column("The sample's level, as a number.")] = "level",
    choice: Annotated[str, _column("1 or 0, and blank if there was none.")] = "choice",
    site: Annotated[Text, _column("The site or condition.", "condition")] = None,
    subject: Annotated[Text, _column("The animal.")] = None,
    aborted: Annotated[Text, _column("1 leaves the trial out.", "aborted")] = None,
    delivered: Annotated[Text, _column("1 if the stimulator fired.", "delivered")] = None,
    trial_id: Annotated[Text, _column("No id may be completed twice.", "trial_id")] = None,
    channel: Annotated[Text, _column("Checked against the plan.", "channel")] = None,
    last_side: Annotated[Text, _column("Where choice 1 was: left or right.", "last_side")] = None,
    stimulated_value: Annotated[Text, _coding("The value that means stimulated.")] = None,
    choice_value: Annotated[
        Text, _coding("The value that is choice 1; or last_side, if the log has the side chosen.")
    ] = None,
    outcome: Annotated[Text, _coding("A column that says how a trial ended.", "COL")] = None,
    completed: Annotated[Text, _coding("The outcomes that count, such as 0,6.", "VALUES")] = None,
    sheet: Annotated[Text, _coding("The workbook's sheet, if several hold trials.", "NAME")] = None,
    trial_end: Annotated[
        Text, _coding("The MWorks variable that changes, not to 0, as a trial ends.", "NAME")
    ] = None,
) -> None:
    """Measure how far stimulation moved the choices, at each site and across sites."""
    from topojax.analysis import analyzing
    from topojax.core.progress import progress_bars
    from topojax.data.trial_logs import Columns, read_trials

    columns = Columns(
        stimulated=stimulated,
        level=level,
        choice=choice,
        site=site,
        subject=subject,
        aborted=aborted,
        delivered=delivered,
        trial_id=trial_id,
        channel=channel,
        last_side=last_side,
        outcome=outcome,
        completed=completed.split(",") if completed else (),
        stimulated_value=stimulated_value,
        choice_value=choice_value,
    )
    trials = read_trials(logs, columns, sheet=sheet, trial_end=trial_end)
    with progress_bars():
        analysis = analyzing.analyze(trials, plan, lapse=lapse, resamples=resamples, seed=seed)
    if out is not None:
        from topojax.viz.analysis_report import write_analysis

        write_analysis(out, analysis, plan)
    # As bytes, which are UTF-8 on Windows too.
    typer.echo(to_json(analysis) if as_json else _summary(analysis, out).encode(), nl=not as_json)


def _summary(analysis: "Analysis", out: Path | None) -> str:
    from topojax.analysis import wording

    lines = aligned(wording.findings(analysis))
    if len(analysis.sites) > 1 or analysis.sites[0].predicted_delta_auc is not None:
        lines += ["", *aligned([wording.SITE_HEADER, *map(wording.site_row, analysis.sites)])]
    lines += ["", "Positive is towards choice 1. Brackets are 95% intervals."]
    lines += wording.notes(analysis)
    if out is not None:
        lines.append(f"Report: {out / 'report.html'}")
    return "\n".join(map(printable, lines))
