"""The baseline's training step: a stock ResNet-18, SimCLR and the spatial loss, in PyTorch."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from torch_networks import DEVICE, ResNet


class Network(ResNet):
    def __init__(self) -> None:
        super().__init__()
        self.head = nn.Sequential(nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 128))


def spatial_loss(maps: torch.Tensor, units: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
    """One neighbourhood for each group of rows. Units count by row, column and channel."""
    grouped = maps.permute(0, 2, 3, 1).reshape(len(units), len(maps) // len(units), -1)
    activity = grouped.gather(2, units[:, None].expand(-1, grouped.shape[1], -1)).float()
    scores = functional.normalize(activity - activity.mean(1, keepdim=True), dim=1)
    near = 1 / (1 + (places[units][:, None] - places[units][:, :, None]).norm(dim=-1))
    first, second = torch.triu_indices(units.shape[1], units.shape[1], 1, device=DEVICE)
    r, near = (pairs[:, first, second] for pairs in (scores.mT @ scores, near))
    centred = (pairs - pairs.mean(1, keepdim=True) for pairs in (r, near))
    return (1 - functional.cosine_similarity(*centred).mean()) / 2


def training_step(
    weights: dict[str, np.ndarray],
    views: np.ndarray,
    neighbourhoods: list[tuple[np.ndarray, np.ndarray]],
    best: bool,
) -> Callable[[], tuple[float, float]]:
    """A function that takes one step on `views`, and gives its loss and its gradient's norm.

    The `best` is channels-last, and on a GPU compiled in bfloat16. The other is plain float32.
    """
    layout = torch.channels_last if best else torch.contiguous_format
    compiled_bfloat16 = best and DEVICE != "cpu"
    network = Network()
    network.load_state_dict({key: torch.tensor(value) for key, value in weights.items()})
    network.to(DEVICE, memory_format=layout)
    images = torch.tensor(views).permute(0, 3, 1, 2).to(DEVICE).contiguous(memory_format=layout)
    hoods = [[torch.tensor(part).to(DEVICE) for part in each] for each in neighbourhoods]
    optimizer = torch.optim.SGD(network.parameters(), 0.01, 0.9, weight_decay=1e-6, fused=True)
    rows = torch.arange(len(images), device=DEVICE)

    def total() -> torch.Tensor:
        with torch.autocast(DEVICE, torch.bfloat16, compiled_bfloat16):
            maps = network(images)
            embeddings = network.head(maps[-1].mean((2, 3)))
        z = functional.normalize(embeddings.float())
        similarity = (z @ z.T / 0.1).masked_fill(rows[:, None] == rows, -torch.inf)
        spatial = sum(spatial_loss(x, *hood) for x, hood in zip(maps, hoods, strict=True))
        return functional.cross_entropy(similarity, rows ^ 1) + 0.25 * spatial

    loss_of = torch.compile(total) if compiled_bfloat16 else total

    def step() -> tuple[float, float]:
        optimizer.zero_grad()
        (loss := loss_of()).backward()
        size = nn.utils.get_total_norm([each.grad for each in network.parameters()])
        optimizer.step()
        return loss.item(), size.item()

    return step
