"""A placement in PyTorch, with topojax's algebra: 50 searches, and 25 climbs by gradient."""

import warnings

import numpy as np
import torch

SD_MM, SHUFFLES, STEPS = 0.2, 24, 60
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

warnings.filterwarnings("ignore", "Sparse (invariant|CSR)")


def record_everywhere(
    a: torch.Tensor, units_mm: torch.Tensor, grid_mm: torch.Tensor
) -> torch.Tensor:
    """Units are shared among fine cells, which are then blurred along each axis."""
    cell_mm = SD_MM / 2
    scaled = (units_mm - grid_mm[0]) / cell_mm
    cells, side = scaled.long(), int(scaled.max()) + 2
    corners = torch.tensor([[0, 0], [0, 1], [1, 0], [1, 1]], device=DEVICE)[:, None]
    shares = (1 - corners - (scaled - cells)).abs().prod(-1).ravel()
    x, y = (cells + corners).reshape(-1, 2).T
    index = torch.stack([x + side * y, torch.arange(len(units_mm), device=DEVICE).repeat(4)])
    share_out = torch.sparse_coo_tensor(index, shares, (side**2, len(units_mm))).to_sparse_csr()
    gaps_mm = grid_mm[:, None] - grid_mm[0] - cell_mm * torch.arange(side, device=DEVICE)
    blur = torch.exp(-(gaps_mm**2) / (2 * (SD_MM**2 - cell_mm**2 / 6))).clamp(min=1e-12)
    fine = ((share_out @ part.T.contiguous()).reshape(side, -1) for part in a.split(64))
    parts = [blur @ (blur @ each).reshape(len(blur), side, -1) for each in fine]
    return torch.cat(parts, -1).flatten(0, 1).T


def correlations(y: torch.Tensor, sites: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    sites = sites - sites.mean(0)
    sd_y, sd_sites = (
        (weights @ v**2 - (weights @ v) ** 2).clamp(min=1e-30).sqrt() for v in (y, sites)
    )
    products = torch.stack([((y - w @ y).T * w) @ sites for w in weights])
    return products / sd_y[..., None] / sd_sites[:, None]


def cubic(at_mm: torch.Tensor, grid_mm: torch.Tensor) -> torch.Tensor:
    d = (at_mm[..., None] - grid_mm).abs() / (grid_mm[1] - grid_mm[0])
    near, far = (1.5 * d - 2.5) * d * d + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2
    return torch.where(d < 1, near, far * (d < 2))


def sites_of(poses: torch.Tensor, array_mm: torch.Tensor) -> torch.Tensor:
    """Poses are (x, y, angle, ±1 for the mirror)."""
    centre_x, centre_y, angle, flip = poses.T[..., None]
    x, y, cos, sin = flip * array_mm[:, 0], array_mm[:, 1], angle.cos(), angle.sin()
    return torch.stack([centre_x + cos * x - sin * y, centre_y + sin * x + cos * y], -1)


def search(maps: torch.Tensor, array_mm: torch.Tensor, grid_mm: torch.Tensor) -> torch.Tensor:
    """One matrix product for each frequency of the maps' spectra."""
    turns = [(0, 0, angle, flip) for flip in (1, -1) for angle in np.arange(36) * np.pi / 18]
    poses, side = torch.tensor(turns, dtype=maps.dtype, device=DEVICE), len(grid_mm)
    offsets, size = sites_of(poses, array_mm), side + 4
    lags_mm = (torch.arange(size, device=DEVICE) - size // 2) * (grid_mm[1] - grid_mm[0])
    across, down = (
        torch.fft.fft(torch.fft.ifftshift(cubic(by_mm, lags_mm), -1)).conj().permute(2, 1, 0)
        for by_mm in offsets.unbind(-1)
    )
    spectra = torch.fft.rfft2(maps, (size, size)).permute(2, 3, 0, 1).contiguous()
    across = across[: size // 2 + 1].contiguous()
    summed = torch.stack([row @ (own * across) for row, own in zip(spectra, down, strict=True)])
    scores = torch.fft.irfft2(summed.permute(2, 3, 0, 1), (size, size))[..., :side, :side]
    low, high = grid_mm[0] - offsets.amin(1)[..., None], grid_mm[-1] - offsets.amax(1)[..., None]
    fits = (grid_mm >= low) & (grid_mm <= high)
    scores = scores.masked_fill(~(fits[:, 1, :, None] & fits[:, 0, None, :]), -torch.inf)
    turn, row, column = torch.unravel_index(scores.flatten(1).argmax(1), scores.shape[1:])
    return torch.column_stack([grid_mm[column], grid_mm[row], poses[turn, 2:]])


def score(sites_mm: torch.Tensor, maps: torch.Tensor, grid_mm: torch.Tensor) -> torch.Tensor:
    at = 2 * (sites_mm - grid_mm[0]) / (grid_mm[-1] - grid_mm[0]) - 1
    read = torch.nn.functional.grid_sample(
        maps.flatten(0, 1)[:, None], at.reshape(-1, 1, 1, 2), "bicubic", "border", True
    )
    return read.reshape(len(maps), -1).mean(1)


def torch_place(*arrays: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From activations, responses, units' and electrodes' places: the sites, and the two nulls."""
    a, y, units_mm, array_mm = (torch.as_tensor(x, device=DEVICE).float() for x in arrays)
    array_mm, y, tested = array_mm - array_mm.mean(0), (y - y.mean(0)) / y.std(0), len(a) // 4
    grid_mm = torch.linspace(units_mm.min(), units_mm.max(), 52, device=DEVICE)
    sites, count, shape = (
        record_everywhere(a, units_mm, grid_mm),
        len(a) - tested,
        (-1, y.shape[1], 52, 52),
    )
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), SHUFFLES)
    weights = torch.tensor(np.vstack([np.ones(count), draws]) / count, device=DEVICE).float()
    maps = correlations(y[tested:], sites[tested:], weights).reshape(shape)
    even = torch.full((1, tested), 1 / tested, device=DEVICE)
    held_out = correlations(y[:tested], sites[:tested], even).reshape(shape)[0]

    start = search(maps, array_mm, grid_mm)
    step = torch.zeros_like(start, requires_grad=True)
    scales = torch.tensor([0.2, 0.2, 0.087, 0], device=DEVICE)
    optimizer = torch.optim.Adam([step], 0.25, (0.7, 0.999), eps=1e-12, maximize=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    for _ in range(STEPS):
        optimizer.zero_grad()
        score(sites_of(start + step * scales, array_mm), maps, grid_mm).sum().backward()
        optimizer.step()
        schedule.step()
    site_mm = sites_of(start + step.detach() * scales, array_mm)[0]

    recorded = a[:tested] @ torch.softmax(
        -(torch.cdist(units_mm, site_mm) ** 2) / (2 * SD_MM**2), 0
    )
    recorded = (recorded - recorded.mean(0)) / recorded.std(0)
    shuffled = torch.stack(
        [(recorded[torch.randperm(tested)] * y[:tested]).mean() for _ in range(200)]
    )
    wirings = torch.stack([torch.randperm(y.shape[1]) for _ in range(1 + SHUFFLES)])
    rewired = sites_of(search(maps[0, wirings], array_mm, grid_mm), array_mm)
    results = site_mm, shuffled, score(rewired, held_out[wirings], grid_mm)
    return tuple(each.cpu().numpy() for each in results)
