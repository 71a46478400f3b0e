"""The baseline's training step: a stock ResNet-18, SimCLR and the spatial loss, in PyTorch."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn
from torch.nn import functional

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
MEAN, SD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None].to(DEVICE)


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(inputs, outputs, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(outputs))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())) + self.downsample(x)).relu_()


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        for stage, width in enumerate((64, 128, 256, 512), 1):
            blocks = nn.Sequential(Block(max(64, width // 2), width), Block(width, width))
            self.add_module(f"layer{stage}", blocks)
        self.head = nn.Sequential(nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 128))

    def forward(self, images: torch.Tensor) -> tuple[list[torch.Tensor], torch.Tensor]:
        x = functional.max_pool2d(self.bn1(self.conv1((images - MEAN) / SD)).relu_(), 3, 2, 1)
        maps = []
        for block in (*self.layer1, *self.layer2, *self.layer3, *self.layer4):
            maps.append(x := block(x))
        return maps, self.head(x.mean((2, 3)))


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
    *,
    channels_last: bool,
    compiled_bfloat16: bool = False,
) -> Callable[[], tuple[float, float]]:
    """A function that takes one step on `views`, and gives its loss and its gradient's norm."""
    torch.backends.cudnn.benchmark = True
    layout = torch.channels_last if channels_last else torch.contiguous_format
    network = Network()
    network.load_state_dict({key: torch.tensor(value) for key, value in weights.items()})
    network.to(DEVICE, memory_format=layout)
    images = torch.tensor(views).permute(0, 3, 1, 2).to(DEVICE).contiguous(memory_format=layout)
    hoods = [[torch.tensor(part).to(DEVICE) for part in each] for each in neighbourhoods]
    optimizer = torch.optim.SGD(network.parameters(), 0.01, 0.9, weight_decay=1e-6, fused=True)
    rows = torch.arange(len(images), device=DEVICE)

    def total() -> torch.Tensor:
        with torch.autocast(DEVICE, torch.bfloat16, compiled_bfloat16):
            maps, embeddings = network(images)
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
