"""Sweeps in PyTorch: as a lab writes them, and as fast as we can make them."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BASE_HZ, PEAK_HZ = 30.0, 200.0
torch._dynamo.config.recompile_limit = 256  # one compilation for each field and block shape

Field = Callable[[Tensor, Tensor, Tensor], Tensor]
"""From the offsets along x and y, and a contact's one constant, to Hz."""


def electrical(dx_mm: Tensor, dy_mm: Tensor, rate_per_mm: Tensor) -> Tensor:
    return PEAK_HZ * torch.exp(torch.sqrt(dx_mm**2 + dy_mm**2 + 1e-20) * rate_per_mm)


def light(dx_mm: Tensor, dy_mm: Tensor, peak_hz: Tensor) -> Tensor:
    return peak_hz * torch.exp((dx_mm**2 + dy_mm**2) * (-0.5 / 0.234))


def muscimol(dx_mm: Tensor, dy_mm: Tensor, peak_hz: Tensor) -> Tensor:
    return (peak_hz * torch.exp((dx_mm**2 + dy_mm**2) * (-0.5 / 1.17))).clamp(min=-BASE_HZ)


def custom(dx_mm: Tensor, dy_mm: Tensor, peak_hz: Tensor) -> Tensor:
    return peak_hz * torch.exp(-torch.sqrt(9 * dx_mm**2 + 25 * dy_mm**2))


FIELDS: dict[str, tuple[Field, Callable[[Tensor], Tensor]]] = {
    "electrical": (electrical, lambda current_ua: -1 / (0.00505047368 * (current_ua - 5.26062113))),
    "light": (light, lambda power_mw: PEAK_HZ * power_mw / (power_mw + 3)),
    "muscimol": (muscimol, lambda volume_ul: -BASE_HZ * volume_ul),
    "custom": (custom, lambda peak_hz: peak_hz),
}
"""Each field, and its constant for a dose, which is worked out before the loop over units."""


def tensor(values: np.ndarray) -> Tensor:
    return torch.tensor(np.asarray(values), dtype=torch.float32, device=DEVICE)


def standardised(patterns: Tensor) -> Tensor:
    return torch.nn.functional.normalize(patterns - patterns.mean(-1, keepdim=True), dim=-1)


def summed_hz(field: Field, sites: Tensor, x_mm: Tensor, y_mm: Tensor) -> Tensor:
    first, *others = (
        field(x_mm - contact[:, :1], y_mm - contact[:, 1:2], contact[:, 2:])
        for contact in sites.unbind(1)
    )
    return sum(others, first).clamp(max=PEAK_HZ) if others else first


@torch.compile(dynamic=False)
def add_tile(
    field: Field, sums: Tensor, sites: Tensor, x_mm: Tensor, y_mm: Tensor, weights: Tensor
) -> Tensor:
    return sums + summed_hz(field, sites, x_mm, y_mm) @ weights


@torch.compile(dynamic=False)
def areas(shift: Tensor, margins: Tensor, noise: float) -> Tensor:
    moved = margins + shift
    noisy = torch.special.ndtr(moved / noise) - torch.special.ndtr(margins / noise)
    hard = (moved > 0).float() - (margins > 0).float()
    return torch.trapezoid(torch.stack([noisy, hard], 1).mean(2), dx=1 / (margins.shape[1] - 1))


class TorchSweep:
    """The methods take `(candidate, contact, 3)` rows of x, y and dose."""

    def __init__(
        self,
        activations: np.ndarray,
        positions_mm: np.ndarray,
        per_hz: float,
        noise: float,
        mode: str,
        field: str,
    ) -> None:
        self.activations, self.positions = tensor(activations), tensor(positions_mm)
        self.per_hz = per_hz if mode == "additive" else self.activations / BASE_HZ
        self.noise, (self.field, self.constant_of) = noise, FIELDS[field]
        ends = standardised(self.activations[:, [0, -1]].double())
        direction = torch.nn.functional.normalize(ends[:, 1] - ends[:, 0], dim=-1)[:, None]
        self.margins = (self.activations * direction).sum(-1).float()
        weights = (direction * self.per_hz).float().flatten(0, 1).T
        self.columns = weights.shape[1]
        self.weights = torch.nn.functional.pad(weights, (0, -self.columns % 8)).contiguous()

    @torch.no_grad()
    def direct(self, candidates: np.ndarray) -> np.ndarray:
        """One site at a time: perturb, correlate with both ends, count choices. The hard ΔAUC."""

        def curve(samples: Tensor) -> Tensor:
            first, last = (standardised(samples) @ ends).unbind(-1)
            return (last > first).float().mean(0)

        sham = self.activations
        ends = standardised(sham[:, [0, -1]]).mT
        sham_curve, scores = curve(sham), []
        for site in self._sites(tensor(candidates)).split(1):
            field_hz = summed_hz(self.field, site, *self.positions.T)
            change = curve(sham + field_hz * self.per_hz) - sham_curve
            scores.append(torch.trapezoid(change, dx=1 / (len(change) - 1)))
        return torch.stack(scores).cpu().numpy()

    def compiled(self, candidates: np.ndarray, block: int, tiles: int, sloped: bool) -> np.ndarray:
        """topojax's algebra under torch.compile: the noisy ΔAUC, then the hard or the slopes."""
        places = self.positions.unflatten(0, (tiles, -1)).permute(2, 0, 1).contiguous()
        parts = list(zip(*places, self.weights.unflatten(0, (tiles, -1)), strict=True))

        def project(sites: Tensor) -> Tensor:
            sums = sites.new_zeros(len(sites), self.weights.shape[1]).requires_grad_(sloped)
            for part in parts:
                sums = add_tile(self.field, sums, sites, *part)
            return sums

        scores = [self._scores(rows, project, sloped) for rows in tensor(candidates).split(block)]
        return torch.cat(scores).cpu().numpy()

    def skipping(
        self, order: np.ndarray, places_mm: np.ndarray, weights: np.ndarray, used: np.ndarray
    ) -> Callable[[np.ndarray, bool], np.ndarray]:
        """`compiled`, on topojax's coarsened tiles: `used` says which, for each block of `order`.

        PyTorch is given all of these ready, while topojax's time includes making them.
        """
        (x_mm, y_mm), by_tile = tensor(places_mm).transpose(0, 1).contiguous(), tensor(weights)
        lists = [torch.tensor(np.flatnonzero(row)) for row in used]

        def project(tiles: Tensor, sites: Tensor) -> Tensor:
            part = [each.index_select(0, tiles).flatten(0, 1) for each in (x_mm, y_mm, by_tile)]
            for each in part:
                torch._dynamo.mark_dynamic(each, 0)
            sums = sites.new_zeros(len(sites), by_tile.shape[-1])
            return add_tile(self.field, sums.requires_grad_(sites.requires_grad), sites, *part)

        def run(candidates: np.ndarray, sloped: bool) -> np.ndarray:
            blocks = zip(tensor(candidates[order]).chunk(len(lists)), lists, strict=True)
            scores = [self._scores(rows, partial(project, tiles), sloped) for rows, tiles in blocks]
            return torch.cat(scores).cpu().numpy()[np.argsort(order)]

        return run

    def _sites(self, rows: Tensor) -> Tensor:
        return torch.cat([rows[..., :2], self.constant_of(rows[..., 2:])], -1)

    def _scores(self, rows: Tensor, project: Callable[[Tensor], Tensor], sloped: bool) -> Tensor:
        with torch.set_grad_enabled(sloped):
            sums = project(self._sites(rows.requires_grad_(sloped)))
            shift = sums[:, : self.columns].unflatten(1, (len(self.margins), -1))
            scores = areas(shift, self.margins, self.noise)
        if not sloped:
            return scores
        (slopes,) = torch.autograd.grad(scores[:, 0].sum(), rows)
        return torch.cat([scores[:, :1].detach(), slopes.flatten(1)], 1)
