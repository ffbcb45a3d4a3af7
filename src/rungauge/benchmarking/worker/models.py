"""The built-in models. They are defined here, so that no library's release changes a benchmark."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional


class Task(NamedTuple):
    model: nn.Module
    inputs: Any  # A tensor, or a tuple or dict of arguments.
    target: Any = None
    loss: Callable[..., Tensor] | None = None  # Of the output, and of the target if there is one.


def _normed(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class Bottleneck(nn.Module):
    """With the stride on the 3×3 convolution, as in ResNet v1.5."""

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.path = nn.Sequential(
            *(_normed(inputs, width, 1), nn.ReLU(True), _normed(width, width, 3, stride)),
            *(nn.ReLU(True), _normed(width, 4 * width, 1)),
        )
        reshapes = stride > 1 or inputs != 4 * width
        self.shortcut = _normed(inputs, 4 * width, 1, stride) if reshapes else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.path(x) + self.shortcut(x), inplace=True)


def resnet50(batch: int, small: bool) -> Task:
    depths, stem, side = ((1, 1, 1, 1), 16, 64) if small else ((3, 4, 6, 3), 64, 224)
    layers, inputs = [_normed(3, stem, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)], stem
    for stage, depth in enumerate(depths):
        for index in range(depth):
            layers.append(Bottleneck(inputs, stem << stage, 2 if stage and not index else 1))
            inputs = 4 * stem << stage
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 1000))
    return Task(model, torch.randn(batch, 3, side, side), torch.randint(1000, (batch,)))


class Block(nn.Module):
    """A transformer layer with heads of 64. BERT normalises after each half, the others before."""

    def __init__(self, width: int, dropout: float, before: bool, causal: bool = False) -> None:
        super().__init__()
        self.before, self.causal, self.dropout = before, causal, nn.Dropout(dropout)
        self.projections, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))

    def attend(self, x: Tensor) -> Tensor:
        query, key, value = self.projections(x).unflatten(-1, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(
            query, key, value, dropout_p=self.dropout.p * self.training, is_causal=self.causal
        )
        merged: Tensor = self.merge(mixed.transpose(1, 2).flatten(2))
        return merged

    def forward(self, x: Tensor) -> Tensor:
        halves: list[Callable[[Tensor], Tensor]] = [self.attend, self.mlp]
        for norm, half in zip(self.norms, halves, strict=True):
            x = x + self.dropout(half(norm(x))) if self.before else norm(x + self.dropout(half(x)))
        return x


def _embedding(*shape: int) -> nn.Parameter:
    return nn.Parameter(0.02 * torch.randn(shape))


class Language(nn.Module):
    """GPT-2 if causal, or else BERT with its masked-word head. Both reuse the word embeddings."""

    def __init__(self, layers: int, width: int, words: int, places: int, causal: bool) -> None:
        super().__init__()
        self.words, self.places = _embedding(words, width), _embedding(places, width)
        blocks = [Block(width, 0.1, causal, causal) for _ in range(layers)]
        head = [] if causal else [nn.Linear(width, width), nn.GELU()]
        start = [] if causal else [nn.LayerNorm(width)]
        self.body = nn.Sequential(*start, nn.Dropout(0.1), *blocks, *head, nn.LayerNorm(width))
        self.segments = None if causal else _embedding(2, width)
        self.bias = None if causal else nn.Parameter(torch.zeros(words))

    def forward(self, tokens: Tensor) -> Tensor:
        places = self.places[: tokens.shape[1]]
        places = places if self.segments is None else places + self.segments[0]
        hidden = self.body(functional.embedding(tokens, self.words) + places)
        return functional.linear(hidden, self.words, self.bias)


def bert(batch: int, small: bool) -> Task:
    layers, width, words, length = (2, 128, 2048, 64) if small else (12, 768, 30522, 128)
    tokens = torch.randint(1, words, (batch, length))
    masked = (torch.arange(length) % 7 == 3).expand_as(tokens)
    model = Language(layers, width, words, 512, causal=False)
    return Task(model, tokens.masked_fill(masked, 0), tokens.masked_fill(~masked, -100))


def gpt2(batch: int, small: bool) -> Task:
    layers, width, words, length = (2, 128, 2048, 128) if small else (12, 768, 50257, 1024)
    tokens = torch.randint(words, (batch, length + 1))
    model = Language(layers, width, words, length, causal=True)
    return Task(model, tokens[:, :-1].clone(), tokens[:, 1:].clone())


class Vision(nn.Module):
    def __init__(self, layers: int, width: int, side: int, patch: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, patch, patch)
        self.token, self.places = (
            _embedding(1, 1, width),
            _embedding((side // patch) ** 2 + 1, width),
        )
        self.body = nn.Sequential(*(Block(width, 0.0, before=True) for _ in range(layers)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 1000))

    def forward(self, images: Tensor) -> Tensor:
        patches = self.patches(images).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.token.expand(len(images), -1, -1), patches], 1) + self.places
        logits: Tensor = self.head(self.body(tokens)[:, 0])
        return logits


def vit(batch: int, small: bool) -> Task:
    layers, width, side, patch = (2, 128, 64, 8) if small else (12, 768, 224, 16)
    images = torch.randn(batch, 3, side, side)
    return Task(Vision(layers, width, side, patch), images, torch.randint(1000, (batch,)))


class Divisive(nn.Module):
    """Generalised divisive normalisation, or its inverse. Squares keep its weights positive."""

    def __init__(self, channels: int, inverse: bool) -> None:
        super().__init__()
        self.inverse, self.offset = inverse, nn.Parameter(torch.ones(channels))
        self.weight = nn.Parameter((0.1 * torch.eye(channels) + 1e-4).sqrt()[..., None, None])

    def forward(self, x: Tensor) -> Tensor:
        energy = functional.conv2d(x * x, self.weight**2, self.offset**2 + 1e-4)
        return x * (energy.sqrt() if self.inverse else energy.rsqrt())


class Compressor(nn.Module):
    """Four strided convolutions each way, around a noisy code with a logistic prior."""

    def __init__(self, width: int, code: int) -> None:
        super().__init__()
        sizes = [(3, width), (width, width), (width, width), (width, code)]
        down = [m for a, b in sizes for m in (nn.Conv2d(a, b, 5, 2, 2), Divisive(b, False))]
        up = [
            m for a, b in sizes for m in (nn.ConvTranspose2d(b, a, 5, 2, 2, 1), Divisive(b, True))
        ]
        self.encode, self.decode = nn.Sequential(*down[:-1]), nn.Sequential(*up[-2::-1])
        self.sharpness = nn.Parameter(torch.ones(code, 1, 1))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The images again, and the bits for each pixel."""
        code = self.encode(images)
        code = code + torch.rand_like(code) - 0.5 if self.training else code.round()
        upper, lower = (
            torch.sigmoid((half - code.float().abs()) * self.sharpness) for half in (0.5, -0.5)
        )
        bits = -(upper - lower).clamp(min=1e-9).log2().sum()
        return self.decode(code), bits / (images.numel() // 3)


def autoencoder(batch: int, small: bool) -> Task:
    width, code, side = (32, 48, 64) if small else (128, 192, 256)

    def rate_and_distortion(output: tuple[Tensor, Tensor], images: Tensor) -> Tensor:
        return output[1] + 0.01 * 255**2 * functional.mse_loss(output[0].float(), images)

    images = torch.rand(batch, 3, side, side)
    return Task(Compressor(width, code), images, images, rate_and_distortion)


MODELS: dict[str, Callable[[int, bool], Task]] = {
    build.__name__: build for build in (resnet50, bert, gpt2, vit, autoencoder)
}
