"""The metrics of `topojax maps` in words and as one table, for the page and the terminal."""

from collections.abc import Callable, Sequence
from typing import Any

from topojax.core.text import aligned
from topojax.maps.summaries import Summary

V1_ROWS = {
    "responsive_share": ("responsive units", "{:.1%}"),
    "selective_share": ("selective, of those", "{:.1%}"),
    "median_circular_variance": ("median circular variance", "{:.3f}"),
    "smoothness": ("smoothness", "{:.2f}"),
    "pinwheels": ("pinwheels", "{:,}"),
    "column_spacing_mm": ("column spacing, mm", "{:.2f}"),
    "pinwheel_density": ("pinwheels per spacing²", "{:.2f}"),
}


def table(summary: Summary) -> list[list[str]]:
    """A header, then a row for each metric with a column for each model. Controls in brackets."""
    models, macaque = summary["models"], summary["macaque"]
    rows = [["", *(f"Model {number + 1}" for number in range(len(models))), "Macaque"]]

    def add(label: str, parts: Sequence[Summary], key: str, show: Callable[[Any], str]) -> None:
        cells = []
        for part in parts:
            values = [each[key] for each in (part, part["shuffled"]) if key in each]
            own, *control = ("none" if value is None else show(value) for value in values)
            cells.append(own + "".join(f" ({text})" for text in control))
        rows.append([label, *cells, show(macaque[key]) if key in macaque else ""])

    for key, (label, form) in V1_ROWS.items():
        add(f"V1 {label}", [model["v1"] for model in models], key, form.format)
    for name in models[0]["domains"]:
        parts = [model["domains"][name] for model in models]
        add(f"IT {name}: smoothness", parts, "smoothness", "{:.2f}".format)
        add(f"IT {name}: patches", parts, "patches", lambda patches: str(len(patches)))
    for layer in models[0]["blocks"]:
        parts = [model["blocks"][layer] for model in models]
        add(f"{layer} spatial loss", parts, "spatial_loss", "{:.3f}".format)
    return rows


def stimuli(model: Summary) -> list[str]:
    """What was shown, which only its owner can judge."""
    generated = "the embedded generator, since no {} given"
    domains = ", ".join(f"{name} ({each['images']:,})" for name, each in model["domains"].items())
    source = model["localiser"] or generated.format("localiser was")
    photos = model["photos"]["source"] or generated.format("photos were")
    return [
        f"Selectivity: images of {domains}, from {source}.",
        f"Spatial loss: {model['photos']['images']} images from {photos}.",
    ]


def as_text(summary: Summary) -> str:
    lines = [
        f"Model {number}: {model['model']}, {model['image_size']} px."
        for number, model in enumerate(summary["models"], 1)
    ]
    lines += [*stimuli(summary["models"][0]), "In brackets: the same with shuffled positions.", ""]
    return "\n".join(lines + aligned(table(summary))) + "\n"
