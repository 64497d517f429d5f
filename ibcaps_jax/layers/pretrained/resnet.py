"""ResNets (He et al., 2016, arXiv 1512.03385), with timm's structure and names."""

import flax.linen as nn
from jax import Array

from ibcaps_jax import ops
from ibcaps_jax.layers.pretrained.backbone import Backbone

BASE_WIDTH = 64
EXPANSION = 4  # of a bottleneck block's channels


class Conv(nn.Module):
    """A convolution without a bias, which pads each side by half of `size`."""

    features: int
    size: int
    stride: int = 1

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = self.size, self.size, x.shape[-1], self.features
        kernel = self.param("kernel", nn.initializers.he_normal(), shape)
        return ops.conv_strided(x, kernel.astype(x.dtype), self.stride)


def normalize_batch(x: Array, train: bool, name: str) -> Array:
    return nn.BatchNorm(not train, momentum=0.9, dtype=x.dtype, name=name)(x)


class Block(nn.Module):
    """Two 3x3 convolutions, or a bottleneck of 1x1, 3x3 and 1x1, plus a shortcut."""

    width: int
    stride: int
    is_bottleneck: bool

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        layers = [(self.width, 3, self.stride), (self.width, 3, 1)]
        if self.is_bottleneck:
            layers = [(self.width, 1, 1), layers[0], (EXPANSION * self.width, 1, 1)]
        branch = x
        for number, layer in enumerate(layers, 1):
            branch = Conv(*layer, name=f"conv{number}")(nn.relu(branch) if number > 1 else branch)
            branch = normalize_batch(branch, train, f"bn{number}")
        if self.stride > 1 or x.shape[-1] != branch.shape[-1]:
            x = Conv(branch.shape[-1], 1, self.stride, name="downsample_0")(x)
            x = normalize_batch(x, train, "downsample_1")
        return nn.relu(x + branch)


class Stage(nn.Module):
    """`depth` blocks, of which the first has the stride."""

    depth: int
    width: int
    stride: int
    is_bottleneck: bool

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        for index in range(self.depth):
            stride = 1 if index else self.stride
            x = Block(self.width, stride, self.is_bottleneck, name=str(index))(x, train)
        return x


class ResNet(Backbone):
    """The defaults are those of ResNet-18. `train=True` needs `mutable="batch_stats"`."""

    depths: tuple[int, ...] = (2, 2, 2, 2)
    is_bottleneck: bool = False
    width: int = BASE_WIDTH

    @nn.compact
    def compute_map(self, images: Array, train: bool = False) -> Array:
        x = Conv(self.width, 7, 2, name="conv1")(images.astype(self.dtype))
        x = nn.max_pool(nn.relu(normalize_batch(x, train, "bn1")), (3, 3), (2, 2), [(1, 1)] * 2)
        for index, depth in enumerate(self.depths):
            width, stride = self.width * 2**index, 2 if index else 1
            x = Stage(depth, width, stride, self.is_bottleneck, name=f"layer{index + 1}")(x, train)
        return x

    def get_torch_name(self, name: str) -> str:
        return name.replace("downsample_", "downsample.")
