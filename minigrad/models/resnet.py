"""Residual networks (He et al., 2015), with the `state_dict` keys of torchvision and timm."""

import math
from collections.abc import Sequence

from minigrad import nn
from minigrad.core import Tensor
from minigrad.nn import functional as F


def _conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    """No bias, since the BatchNorm that follows would take it away again."""
    conv = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    nn.init.normal_(conv.weight, std=math.sqrt(2 / (outputs * size * size)))
    return conv


def _shortcut(inputs: int, outputs: int, stride: int) -> nn.Module:
    if stride == 1 and inputs == outputs:
        return nn.Identity()
    return nn.Sequential(_conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs))


class BasicBlock(nn.Module):
    """Two 3×3 convolutions, added to the input."""

    expansion = 1

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        self.conv1, self.bn1 = _conv(inputs, width, 3, stride), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = _conv(width, width, 3), nn.BatchNorm2d(width)
        self.downsample = _shortcut(inputs, width, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = F.relu(self.bn1(self.conv1(x)))
        return F.relu(self.bn2(self.conv2(y)) + self.downsample(x))


class Bottleneck(nn.Module):
    """Narrow the channels, convolve 3×3, widen them fourfold, and add the input."""

    expansion = 4

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        self.conv1, self.bn1 = _conv(inputs, width, 1), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = _conv(width, width, 3, stride), nn.BatchNorm2d(width)
        self.conv3, self.bn3 = _conv(width, 4 * width, 1), nn.BatchNorm2d(4 * width)
        self.downsample = _shortcut(inputs, 4 * width, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = F.relu(self.bn1(self.conv1(x)))
        y = F.relu(self.bn2(self.conv2(y)))
        return F.relu(self.bn3(self.conv3(y)) + self.downsample(x))


class ResNet(nn.Module):
    """A stem, four stages that each halve the image and double the channels, and a classifier."""

    def __init__(
        self,
        block: type[BasicBlock | Bottleneck],
        depths: Sequence[int],
        num_classes: int,
        width: int,
        in_channels: int,
    ) -> None:

        def stage(inputs: int, width: int, depth: int, stride: int) -> nn.Sequential:
            first = block(inputs, width, stride)
            rest = [block(width * block.expansion, width, 1) for _ in range(depth - 1)]
            return nn.Sequential(first, *rest)

        wide = width * block.expansion
        self.conv1, self.bn1 = _conv(in_channels, width, 7, 2), nn.BatchNorm2d(width)
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        self.layer1 = stage(width, width, depths[0], 1)
        self.layer2 = stage(wide, 2 * width, depths[1], 2)
        self.layer3 = stage(2 * wide, 4 * width, depths[2], 2)
        self.layer4 = stage(4 * wide, 8 * width, depths[3], 2)
        self.fc = nn.Linear(8 * wide, num_classes)

    def forward(self, images: Tensor) -> Tensor:
        x = self.maxpool(F.relu(self.bn1(self.conv1(images))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(x.mean((2, 3)))


def resnet18(num_classes: int = 1000, *, width: int = 64, in_channels: int = 3) -> nn.Module:
    """ResNet-18: (N, C, H, W) images of any size in, (N, num_classes) logits out.

    `width` is the number of channels in the first stage. Lower it for a small network.

    >>> with mg.device("meta"):
    ...     sum(p.numel() for p in models.resnet18().parameters())
    11689512
    """
    return ResNet(BasicBlock, (2, 2, 2, 2), num_classes, width, in_channels)


def resnet50(num_classes: int = 1000, *, width: int = 64, in_channels: int = 3) -> nn.Module:
    """ResNet-50, with the stride in each block's 3×3 convolution. Arguments as for `resnet18`.

    >>> with mg.device("meta"):
    ...     models.resnet50()(mg.zeros(64, 3, 224, 224)).shape
    (64, 1000)
    """
    return ResNet(Bottleneck, (3, 4, 6, 3), num_classes, width, in_channels)
