"""From a continuous optimum to what an array and a stimulator can do."""

import jax
import numpy as np

from topojax.core.checks import Numbers, first, floats, instance, positive
from topojax.perturb.base import Perturbation
from topojax.search.constraints import MIN_SPACING_MM, closest_mm
from topojax_hardware import InputError


def snap(
    candidates: Perturbation,
    electrodes_mm: Numbers | None = None,
    current_step_ua: float | None = None,
    min_spacing_mm: float = MIN_SPACING_MM,
    reach_mm: float = 0.5,
) -> Perturbation:
    """Move contacts to electrodes, and currents down to whole steps. Score the result again.

    Contacts choose in turn. Each takes the nearest of the `(electrode, 2)` that is free and keeps
    `min_spacing_mm` from those before it. A contact with no electrode within `reach_mm` is
    refused. Rounding down cannot break a limit or a budget.
    """
    instance("candidates", candidates, Perturbation, "a perturbation, such as a result's top(1)")
    candidates = jax.device_get(candidates)
    if current_step_ua is not None:
        positive("current_step_ua", current_step_ua)
        if "current_ua" not in candidates.settings:
            raise InputError(
                f"{type(candidates).__name__} has no current. Leave out current_step_ua."
            )
        current_ua = candidates.settings["current_ua"].astype(np.float64)
        # 0.3 in float32 is a little off 3 steps of 0.1, and is not to lose a step by that.
        steps = np.floor(current_ua / current_step_ua * (1 + 2e-7))
        candidates = candidates.replace(current_ua=np.minimum(steps * current_step_ua, current_ua))
    if electrodes_mm is None:
        return candidates
    electrodes = floats("electrodes_mm", electrodes_mm, "electrode, 2")
    spacing_mm = max(positive("min_spacing_mm", min_spacing_mm), 1e-5)
    sites = np.array(candidates.site_mm)
    free = np.ones((*candidates.shape, len(electrodes)), bool)
    for contact in range(candidates.contact_count):
        if not free.any(-1).all():
            raise InputError(
                f"No electrode is left for contact {contact} at {min_spacing_mm:g} mm from the "
                "others. Use fewer contacts, more electrodes or a smaller min_spacing_mm."
            )
        distance = np.linalg.norm(sites[..., contact, None, :] - electrodes, axis=-1)
        if (far := distance.min(-1) > positive("reach_mm", reach_mm)).any():
            raise InputError(
                f"{first('site_mm', sites[..., contact, :], far)}, over {reach_mm:g} mm from every "
                "electrode. Give electrodes in mm on the sheet, and bound the search to the array."
            )
        sites[..., contact, :] = electrodes[np.where(free, distance, np.inf).argmin(-1)]
        pairs = np.stack(np.broadcast_arrays(sites[..., contact, None, :], electrodes), -2)
        free &= closest_mm(pairs) >= spacing_mm
    return candidates.replace(site_mm=sites)
