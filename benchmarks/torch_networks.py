"""The baselines' networks: a stock ResNet-18 and the embedded generator, in PyTorch."""

import copy
import itertools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
MEAN, SD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None].to(DEVICE)
BATCH = 7 if DEVICE == "cpu" else 256
"""On a CPU, fewer images were slower and more were no faster."""
torch.backends.cudnn.benchmark = True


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


class ResNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        for stage, width in enumerate((64, 128, 256, 512), 1):
            blocks = nn.Sequential(Block(max(64, width // 2), width), Block(width, width))
            self.add_module(f"layer{stage}", blocks)

    def blocks(self) -> dict[str, nn.Module]:
        return {name: each for name, each in self.named_modules() if isinstance(each, Block)}

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        x = functional.max_pool2d(self.bn1(self.conv1((images - MEAN) / SD)).relu_(), 3, 2, 1)
        stages = (*self.layer1, *self.layer2, *self.layer3, *self.layer4)
        return [x := block(x) for block in stages]


class StyledConv(nn.Module):
    def __init__(self, inputs: int, outputs: int, upsample: bool) -> None:
        super().__init__()
        self.upsample = nn.Upsample(scale_factor=2) if upsample else nn.Identity()
        self.conv = nn.Conv2d(inputs, outputs, 3, 1, 1, bias=False)
        self.norm = nn.GroupNorm(8, outputs, affine=False)
        self.style = nn.Linear(512, 2 * outputs)

    def forward(self, x: torch.Tensor, latents: torch.Tensor) -> torch.Tensor:
        scale, shift = self.style(latents)[..., None, None].chunk(2, 1)
        return functional.silu(
            torch.addcmul(shift, self.norm(self.conv(self.upsample(x))), 1 + scale)
        )


class Generator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.base, self.rgb = nn.Linear(512, 16 * 128), nn.Conv2d(32, 3, 3, 1, 1)
        for index, (inputs, outputs) in enumerate(itertools.pairwise((128, 256, 192, 96, 48, 32))):
            block = nn.ModuleDict({"a": StyledConv(inputs, outputs, True)})
            if index < 4:
                block["b"] = StyledConv(outputs, outputs, False)
            self.add_module(f"block{index}", block)

    def forward(self, latents: torch.Tensor) -> torch.Tensor:
        x = self.base(latents).reshape(-1, 4, 4, 128).permute(0, 3, 1, 2)
        for block in (self.block0, self.block1, self.block2, self.block3, self.block4):
            x = block.a(x, latents)
            x = x + block.b(x, latents) if "b" in block else x
        images = 0.5 + 0.5 * self.rgb(x).tanh()
        return functional.interpolate(images, 224, mode="bilinear")


def stock(folder: Path) -> tuple[Generator, ResNet]:
    """From the weight files, without topojax."""
    generator, network, weights = Generator(), ResNet(), {}
    for key, value in load_file(folder / "generator.safetensors").items():
        if key.endswith("kernel"):
            value = value.permute(3, 2, 0, 1) if value.ndim == 4 else value.T
        key = key.replace(".a.kernel", ".a.conv.kernel").replace(".b.kernel", ".b.conv.kernel")
        weights[key.replace("kernel", "weight")] = value
    for module, found in ((generator, weights), (network, load_file(folder / "tdann.safetensors"))):
        if missing := module.load_state_dict(found, strict=False).missing_keys:
            raise KeyError(missing)
    return _frozen(generator), _frozen(network)


def rewritten(generator: Generator, network: ResNet) -> tuple[Generator, ResNet]:
    """With what helps PyTorch too: no products with doubled pixels, and batch norm folded in."""
    generator, network = copy.deepcopy((generator, network))
    for styled in list(generator.modules()):
        if isinstance(getattr(styled, "upsample", None), nn.Upsample):
            kernel = styled.conv.weight.flip(2, 3).transpose(0, 1)
            styled.upsample = nn.ConvTranspose2d(*kernel.shape[:2], 3, 2, bias=False)
            styled.upsample.weight = nn.Parameter(kernel)
            styled.conv = nn.AvgPool2d(2, 1, divisor_override=1)
    for parent in list(network.modules()):
        children = dict(parent.named_children())
        for conv, norm in (("conv1", "bn1"), ("conv2", "bn2"), ("0", "1")):
            if isinstance(children.get(norm), nn.BatchNorm2d):
                setattr(parent, conv, nn.utils.fuse_conv_bn_eval(children[conv], children[norm]))
                setattr(parent, norm, nn.Identity())
    return _frozen(generator), _frozen(network)


def _frozen(module: Any) -> Any:
    return module.eval().requires_grad_(False).to(DEVICE, memory_format=torch.channels_last)


def _as_on_this_device(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """As it is on a CPU, and compiled in bfloat16 on a GPU."""
    if DEVICE == "cpu":
        return function
    return torch.compile(torch.autocast(DEVICE, torch.bfloat16)(function))


def responses(
    generator: Generator, network: ResNet, latents: np.ndarray
) -> Callable[[], np.ndarray]:
    see = _as_on_this_device(lambda rows: network(generator(rows))[-1].flatten(1).float())

    @torch.inference_mode()
    def run() -> np.ndarray:
        parts = torch.tensor(latents).to(DEVICE).split(BATCH)
        return torch.cat([see(rows) for rows in parts]).cpu().numpy()

    return run


def latent_gradients(
    generator: Generator, network: ResNet, latents: np.ndarray
) -> Callable[[], np.ndarray]:
    """Of the sum of IT's squared activations. Each batch is done with at once: none runs twice."""
    energy = _as_on_this_device(lambda rows: network(generator(rows))[-1].float().square().sum())

    def run() -> np.ndarray:
        parts = [rows.requires_grad_() for rows in torch.tensor(latents).to(DEVICE).split(BATCH)]
        return (
            torch.cat([torch.autograd.grad(energy(rows), rows)[0] for rows in parts]).cpu().numpy()
        )

    return run


def stimulated_sweep(
    generator: Generator,
    network: ResNet,
    latents: np.ndarray,
    layer: str,
    fields: np.ndarray,
    constants: Mapping[str, np.ndarray],
    resume: bool,
) -> Callable[[], np.ndarray]:
    """ΔAUC for each of `(site, unit)` additive fields, with a task's `direction` and `noise`.

    A forward hook adds the field while the whole network runs on ready images. With `resume`, only
    the later blocks run, on kept activations.
    """
    direction, noise = (torch.tensor(constants[k]).to(DEVICE) for k in ("direction", "noise"))
    network = copy.deepcopy(network)  # it keeps the hook
    names, blocks = list(network.blocks()), list(network.blocks().values())
    index = names.index(layer)
    images = generator(torch.tensor(latents).to(DEVICE).flatten(0, 1))
    kept = network(images)[index]
    changes = torch.tensor(fields).to(DEVICE).reshape(-1, 1, *kept.shape[1:])
    changes = [each.contiguous(memory_format=torch.channels_last) for each in changes]
    change, later = torch.zeros_like(changes[0]), nn.Sequential(*blocks[index + 1 :])
    blocks[index].register_forward_hook(lambda _, __, output: output + change)
    see = _as_on_this_device(lambda x: later(x + change) if resume else network(x)[-1])
    parts = (kept if resume else images).split(BATCH)

    def area(added: torch.Tensor) -> torch.Tensor:
        change.copy_(added)
        readout = torch.cat([see(x).flatten(1) for x in parts]).float()
        margins = (readout.unflatten(0, latents.shape[:2]) * direction[:, None]).sum(-1)
        curve = torch.special.ndtr(margins / noise).mean(0)
        return torch.trapezoid(curve, dx=1 / (len(curve) - 1))

    @torch.no_grad()
    def run() -> np.ndarray:
        return (torch.stack([area(each) for each in changes]) - sham).cpu().numpy()

    sham = area(change.clone())
    return run
