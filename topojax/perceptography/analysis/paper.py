"""What the perceptography paper found, under the names of our analyses.

A pair of numbers is for its two monkeys, Sp and Ph.
"""

from topojax.perceptography.analysis.inference import Found

_FRESH = {
    "figure": "4a",
    "finding": "70.2% false alarms on average (SD 12, median 71%). "
    "More false alarms and more hits than for random images (both p < 0.001).",
    "false_alarm_rate": 0.702,
    "false_alarm_sd": 0.12,
}
_SIZE = {
    "figure": "1d",
    "finding": "An inverted U, with 440 to 470 trials a bin. It gives no test.",
    "shape": "inverted U",
}
_LABELS = {
    "finding": "By YOLO, 82% (SD 21%) of labels are the seed's, and 3 of 20 are natural.",
    "shared_labels": 0.82,
    "natural_share": 0.15,
}

PAPER: dict[str, Found] = {
    "difference": {"figure": "4b, 5a", "finding": "Examples, with no number in the text."},
    "fresh_trials": _FRESH,
    "size": _SIZE,
    "progress": {
        "figure": "2a",
        "finding": "Random images stay at 2.8 to 4.1% and 4.1 to 6.1%, and optimised ones rise "
        "above them (p = 0.025 and 0.002).",
        "random_false_alarm_rate": ((0.028, 0.041), (0.041, 0.061)),
        "p": (0.025, 0.002),
    },
    "families": {
        "figure": "2b, c",
        "finding": "Many families narrow to one, typically in five rounds.",
        "rounds": 5,
    },
    "chance": {
        "figure": "3a",
        "finding": "Perceptograms beat the best family of random answers (p < 0.0001).",
        "p_under": 0.0001,
    },
    "convergence": {
        "figure": "3b",
        "finding": "Other families come nearer to the perceptogram, round by round.",
    },
    "motion": {"finding": "No different from 100 random sequences (p = 0.46).", "p": 0.46},
    "mismatch": {
        "finding": "False alarms fall to 0% and 2% of 50 trials, with 98% and 100% hits.",
        "false_alarm_rate": (0.0, 0.02),
        "hit_rate": (0.98, 1.0),
    },
    "labels": _LABELS,
    "cost": {
        "finding": "Ahab took 30,000 to 50,000 trials over 14 to 20 days, to a family at 60%.",
        "trials": (30_000, 50_000),
    },
    "perceptograms": _FRESH | _LABELS | {"finding": f"{_FRESH['finding']} {_LABELS['finding']}"},
    "pooled_size": _SIZE,
    "repeats": {
        "figure": "3c",
        "finding": "In each monkey, a second search came near to the first one's perceptogram.",
    },
    "intensity": {
        "figure": "5",
        "finding": "More power gives a higher RMSE (p = 0.025 and 0.026), a higher feature "
        "distance (p = 0.001 and 0.0002) and fewer misses (p = 0.026 and 0.023).",
        "power_mw": ((1, 2), (1, 3)),
        "p": {
            "rmse": (0.025, 0.026),
            "feature_distance": (0.001, 0.0002),
            "miss_rate": (0.026, 0.023),
        },
    },
    "position": {
        "figure": "6",
        "finding": "Pixel distance is flat (p = 0.202 and 0.197). Towards the front of IT, "
        "confidence rises (p = 0.026 and 0.005) and feature distance falls (p = 0.009 and 0.011).",
        "p": {
            "rmse": (0.202, 0.197),
            "confidence": (0.026, 0.005),
            "feature_distance": (0.009, 0.011),
        },
    },
    "seed_dependence": {
        "finding": "Perceptograms depend on the seed image: 82% of labels are the seed's. Added "
        "labels overlap by 0% and 7% within a contact, and 0% and 10% between contacts (p > 0.4).",
        "shared_labels": 0.82,
        "same_contact": (0.0, 0.07),
        "other_contact": (0.0, 0.1),
    },
}
