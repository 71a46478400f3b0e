"""The twins of `features.py` in PyTorch. Each draws topojax's random numbers where it can."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch
from flax import nnx
from torch import Tensor
from torch.nn import functional

from topojax.generators import biggan as ours
from topojax.maps.distance import BINS, DRAWS, UNITS_IN_A_DRAW
from topojax.models.resnet import PIXEL_MEAN, PIXEL_SD
from topojax.perceptography.belief import CONSTANT_SD, IMAGE_SDS, SHARES, STEP_SD
from topojax.stats import RELATIVE_PENALTIES
from torch_placement import DEVICE

ROWS_AT_ONCE = 256


def tensor(values: Any) -> Tensor:
    return torch.as_tensor(values, device=DEVICE)


def z_scores(values: Tensor) -> Tensor:
    sd, mean = torch.std_mean(values, 0, correction=0)
    return (values - mean) / sd


def ridge_duals(gram: Tensor, y: Tensor, for_each_target: bool) -> Tensor:
    """At the penalty of the least leave-one-out error, from one eigendecomposition."""
    variances, basis = torch.linalg.eigh(gram + 2 * gram.trace() / len(gram))
    variances, basis = variances[:-1].clamp(min=0), basis[:, :-1].contiguous()
    penalties = variances.sum() / len(gram) * tensor(RELATIVE_PENALTIES)
    rotated, inverses = basis.T @ (y - y.mean(0)), 1 / (variances + penalties[:, None])
    errors = torch.stack(
        [
            share.pow(-2) @ (basis @ (rotated * inverse[:, None])).square_()
            for inverse, share in zip(inverses, inverses @ basis.square().T, strict=True)
        ]
    )
    best = (errors if for_each_target else errors.sum(1, keepdim=True)).argmin(0)
    return basis @ (rotated * inverses[best].T)


def predictivity(activations: np.ndarray, means: np.ndarray, folds: int = 10) -> np.ndarray:
    rng = np.random.default_rng(0)
    order = rng.permutation(len(means))
    y, x = tensor(np.hstack([means, rng.permutation(means)])).double(), tensor(activations)
    x = x - x.mean(0)
    gram, scores = (x @ x.T).double(), []
    for held_out in np.array_split(order, folds):
        train = np.setdiff1d(order, held_out)
        products = gram[:, train]
        products -= products[train].mean(0)
        products -= products.mean(1, keepdim=True)
        predicted = products[held_out] @ ridge_duals(products[train], z_scores(y[train]), True)
        scores.append((z_scores(predicted) * z_scores(y[held_out])).mean(0))
    return torch.stack(scores).mean(0).reshape(2, -1).cpu().numpy()


def ridge(activations: np.ndarray, latents: np.ndarray) -> np.ndarray:
    x = tensor(activations)
    x = x - x.mean(0)
    duals = ridge_duals((x @ x.T).double(), tensor(latents).double(), False)
    return (x.T @ duals.float()).cpu().numpy()


@torch.compile(dynamic=False)
def _pair_sums(own: Tensor, scores: Tensor, own_mm: Tensor, x_mm: Tensor, y_mm: Tensor) -> Tensor:
    r = own @ scores
    near = 1 / (1 + ((own_mm[:, :1] - x_mm) ** 2 + (own_mm[:, 1:] - y_mm) ** 2).sqrt())
    return torch.stack([each.sum(1) for each in (r, near, r * r, near * near, r * near)], 1)


def spatial_loss(activations: np.ndarray, positions_mm: np.ndarray) -> float:
    scores, at_mm = z_scores(tensor(activations)) / len(activations) ** 0.5, tensor(positions_mm)
    units, (x_mm, y_mm) = len(at_mm), at_mm.T.contiguous()
    blocks = torch.arange(units + -units % ROWS_AT_ONCE).clamp(max=units - 1).split(ROWS_AT_ONCE)
    sums = torch.cat([_pair_sums(scores.T[b], scores, at_mm[b], x_mm, y_mm) for b in blocks])
    # Each unit's pair with itself adds 1 to every sum.
    r, near, rr, nn, both = (sums[:units].double().mean(0) - 1) / (units - 1)
    return float(1 - (both - r * near) / ((rr - r * r) * (nn - near * near)).sqrt())


def maps(activations: np.ndarray, positions_mm: np.ndarray, reach_mm: float) -> list[np.ndarray]:
    x, at_mm, rng = tensor(activations), tensor(positions_mm), np.random.default_rng(0)
    (first_var, first), (second_var, second) = (torch.var_mean(half, 0) for half in x.chunk(2))
    upper = torch.ones(UNITS_IN_A_DRAW, UNITS_IN_A_DRAW, dtype=torch.bool).triu(1)
    pairs, sums = upper.ravel().nonzero()[:, 0].to(DEVICE), 0
    for _ in range(DRAWS):
        units = tensor(rng.choice(len(at_mm), UNITS_IN_A_DRAW, replace=False))
        scores = z_scores(x[:, units])
        r = (scores.T @ scores).ravel().index_select(0, pairs) / len(scores)
        bins = (torch.pdist(at_mm[units]) * (BINS / reach_mm)).clamp_(max=BINS).long()
        sums = sums + torch.stack([bins.bincount(w, BINS)[:BINS].double() for w in (r, None)])
    d_prime = (first - second) / ((first_var + second_var) / 2).sqrt()
    return [each.cpu().numpy() for each in (d_prime, sums[0] / sums[1])]


def analyze(
    site: np.ndarray, stimulated: np.ndarray, level: np.ndarray, choice: np.ndarray, resamples: int
) -> list[np.ndarray]:
    """Each site's shift and ΔAUC as (value, low, high), with all resamples fitted at once."""
    levels = level.max() + 1
    cell = tensor((2 * site + stimulated) * levels + level)
    trials, chosen = (
        cell.bincount(w).double().reshape(-1, 1, 2 * levels) for w in (None, tensor(choice * 1.0))
    )
    shape = (-1, resamples, -1)
    drawn = torch.binomial(trials.expand(shape), (chosen / trials).expand(shape))
    chosen = torch.cat([chosen, drawn], 1)
    arm, x = np.indices((2, levels)).reshape(2, -1)
    design = tensor(np.c_[np.ones(2 * levels), x - x.mean(), arm])
    outer = (design[:, :, None] * design[:, None]).flatten(1)
    weights = step = torch.zeros((*chosen.shape[:2], 3), dtype=torch.double, device=DEVICE)
    while not weights.any() or step.abs().max() > 1e-4:
        p = torch.sigmoid(weights @ design.T)
        information = ((trials * p * (1 - p)) @ outer).unflatten(-1, (3, 3))
        step = torch.linalg.solve(information, ((chosen - trials * p) @ design)[..., None])[..., 0]
        weights = weights + step
    sham, moved = (chosen / trials).chunk(2, -1)
    found = weights[..., 2] / weights[..., 1], torch.trapezoid(moved - sham, dx=1 / (levels - 1))
    ends = tensor(np.array([0.025, 0.975]))
    return [torch.cat([x[:, :1], x[:, 1:].quantile(ends, 1).T], 1).cpu().numpy() for x in found]


def _laplace(design: Tensor, yes: Tensor, trials: int) -> tuple[Tensor, Tensor, Tensor]:
    def log_joint(weights: Tensor) -> Tensor:
        logits = design @ weights
        return yes @ logits - trials * functional.softplus(logits).sum() - weights @ weights / 2

    weights = torch.zeros_like(design[0])
    while True:
        p = torch.sigmoid(design @ weights)
        precision = design.T @ (design * (trials * p * (1 - p))[:, None])
        precision.diagonal().add_(1)
        root, slope = torch.linalg.cholesky(precision), design.T @ (yes - trials * p) - weights
        step, now = torch.cholesky_solve(slope[:, None], root)[:, 0], log_joint(weights)
        if step @ slope < 1e-6:
            return now - root.diagonal().log().sum(), weights + step, root
        while log_joint(weights + step) < now:
            step /= 2
        weights = weights + step


def belief(
    changes: np.ndarray,
    columns: np.ndarray,
    alarms: np.ndarray,
    hits: np.ndarray,
    shown: int,
    draws: int,
) -> np.ndarray:
    x = tensor(changes)
    pooled = x @ tensor(columns)
    units, by_column = ((each @ each.T).double() for each in (x, pooled))
    units, by_column = (each / each.diagonal().mean() for each in (units, by_column))
    squared = units.diagonal()
    sizes = torch.stack([(squared + 1e-6).sqrt(), squared], 1)
    covariance = SHARES["units"] * units + SHARES["columns"] * by_column
    covariance += SHARES["size"] * sizes @ sizes.T + (SHARES["own"] * squared + 1e-3).diag()
    root, yes = torch.linalg.cholesky(covariance), tensor(np.r_[alarms, hits]).double()
    fixed = tensor(np.repeat([[CONSTANT_SD, 0], [CONSTANT_SD, STEP_SD]], len(x), 0))
    _, mode, precision_root, sd = max(
        (*_laplace(torch.cat([sd * root.repeat(2, 1), fixed], 1), yes, shown), sd)
        for sd in IMAGE_SDS
    )
    noise = tensor(np.random.default_rng(0).normal(size=(len(mode), draws)))
    weights = mode + torch.linalg.solve_triangular(precision_root.T, noise, upper=True).T
    return (sd * weights[:, :-2] @ root.T).cpu().numpy()


def weights_of(network: nnx.Module) -> Any:
    """A nested dictionary of tensors, with every kernel as a channels-last convolution's."""

    def converted(path: tuple[Any, ...], values: Any) -> Tensor:
        values = tensor(np.array(values))
        if path[-1].key != "kernel":
            return values
        kernel = values.reshape(*(1, 1)[: 4 - values.ndim], *values.shape).permute(3, 2, 0, 1)
        return kernel.contiguous(memory_format=torch.channels_last)

    return jax.tree.map_with_path(converted, nnx.to_pure_dict(nnx.state(network)))


def convolve(layer: dict[str, Tensor], x: Tensor) -> Tensor:
    kernel = layer["kernel"]
    return functional.conv2d(x, kernel, layer.get("bias"), padding=kernel.shape[-1] // 2)


def vgg16(network: nnx.Module) -> Callable[[np.ndarray], np.ndarray]:
    blocks = weights_of(network)["blocks"]

    def features(pixels: np.ndarray) -> np.ndarray:
        x = ((tensor(pixels) - tensor(PIXEL_MEAN)) / tensor(PIXEL_SD)).permute(0, 3, 1, 2)
        for block in blocks.values():
            for layer in block.values():
                x = convolve(layer, x).relu_()
            x = functional.max_pool2d(x, 2)
        return x.mean((2, 3)).cpu().numpy()

    return features


def biggan(network: nnx.Module) -> Callable[[np.ndarray], np.ndarray]:
    """For latents that share one truncation, which is an entry of the tables."""
    weights = weights_of(network)

    def linear(layer: dict[str, Tensor], vector: Tensor) -> Tensor:
        return functional.linear(vector, layer["kernel"][..., 0, 0], layer.get("bias"))

    def norm(layer: dict[str, Any], x: Tensor, entry: int, gain: Tensor, shift: Tensor) -> Tensor:
        gain = gain * (layer["running_vars"][entry] + ours.NORM_EPSILON).rsqrt()
        shift = shift - layer["running_means"][entry] * gain
        return (x * gain[..., None, None]).add_(shift[..., None, None]).relu_()

    def attend(layer: dict[str, Any], x: Tensor) -> Tensor:
        pooled = (functional.max_pool2d(convolve(layer[k], x), 2) for k in ("key", "value"))
        query, key, value = (each.flatten(2) for each in (convolve(layer["query"], x), *pooled))
        attended = ((query.mT @ key).softmax(-1) @ value.mT).mT.unflatten(2, x.shape[2:])
        return x + layer["gamma"] * convolve(layer["out"], attended)

    def draw(latents: np.ndarray) -> np.ndarray:
        vector, entry = tensor(latents[:, :-1]), round(latents[0, -1] * (ours.TABLE_ENTRIES - 1))
        x = linear(weights["base"], vector).reshape(len(vector), 4, 4, -1).permute(0, 3, 1, 2)
        for layer, module in zip(weights["layers"].values(), network.layers, strict=True):
            if "gamma" in layer:
                x = attend(layer, x)
                continue
            change = x
            for step, each in layer["norms"].items():
                gain, shift = 1 + linear(each["scale"], vector), linear(each["offset"], vector)
                change = norm(each, change, entry, gain, shift)
                if step == 1 and module.upsample:
                    change = functional.interpolate(change, scale_factor=2)
                change = convolve(layer["convs"][step], change)
            x = x[:, : change.shape[1]]
            x = change.add_(functional.interpolate(x, scale_factor=2) if module.upsample else x)
        last = weights["norm"]
        x = convolve(weights["rgb"], norm(last, x, entry, last["weight"], last["bias"]))
        return (0.5 + 0.5 * x.tanh()).permute(0, 2, 3, 1).cpu().numpy()

    return draw
