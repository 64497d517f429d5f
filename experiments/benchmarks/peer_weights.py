"""What the peers that take our whole parameter tree share: the tree, two stems and Muon."""

import torch
from torch import nn
from torch.nn import functional as F


def convert_tree(tree):
    """Our nested dict of arrays as PyTorch parameters. Convolution kernels become [out, in, …]."""

    def convert_leaf(name, array):
        tensor = torch.tensor(array)
        is_convolution = tensor.ndim == 4 and tensor.shape[:2] == (3, 3) and "bias" not in name
        return nn.Parameter(tensor.permute(3, 2, 0, 1).contiguous() if is_convolution else tensor)

    return nn.ParameterDict(
        {k: convert_tree(v) if isinstance(v, dict) else convert_leaf(k, v) for k, v in tree.items()}
    )


def apply_dense(layer, x):
    y = x @ layer["kernel"]
    return y + layer["bias"] if "bias" in layer else y


class StridedStem(nn.Module):
    def __init__(self, params):
        super().__init__()
        self.weights = convert_tree(params)

    def forward(self, x):
        for index, stride in enumerate((2, 2, 1, 1)):
            kernel, bias = self.weights[f"conv_{index}"], self.weights[f"conv_{index}_bias"]
            x = F.conv2d(x, kernel, bias.flatten(), stride).relu()
        return x.permute(0, 2, 3, 1)


class DeepStem(nn.Module):
    """Returns [batch, rows, columns, types · dim], not yet squashed."""

    def __init__(self, params, dim=8):
        super().__init__()
        self.dim, self.norms = dim, nn.ModuleList()
        kernels = {name: x for name, x in params.items() if not name.startswith("BatchNorm")}
        self.weights = convert_tree(kernels)
        width = kernels["patches"].shape[1]
        patches = torch.tensor(kernels["patches"]).reshape(4, 4, -1, width).permute(3, 2, 0, 1)
        self.weights["patches"] = nn.Parameter(patches.contiguous())
        for index in range(6):
            norm = params[f"BatchNorm_{index}"]
            self.norms.append(nn.BatchNorm2d(len(norm["scale"])))
            self.norms[-1].weight.data, self.norms[-1].bias.data = (
                torch.tensor(norm[name]) for name in ("scale", "bias")
            )

    def forward(self, x):
        x = F.conv2d(F.pad(x, (1, 2, 1, 2)), self.weights["patches"], stride=2)
        for stage in range(3):
            if stage:
                x = F.conv2d(x, self.weights[f"down_{stage}"], padding=1)
                x = F.max_pool2d(x, 2, ceil_mode=True)
            x = F.gelu(self.norms[2 * stage](x), approximate="tanh")
            branch = F.conv2d(x, self.weights[f"residual_{stage}"], padding=1)
            x = x + F.gelu(self.norms[2 * stage + 1](branch), approximate="tanh")
        features = x.permute(0, 2, 3, 1) @ self.weights["capsules"]
        return features.unflatten(-1, (self.dim, -1)).transpose(-1, -2).flatten(-2)


class MuonWithAdam:
    """Muon, with three Newton-Schulz steps, for the kernels of `modules`, and Adam for the rest."""

    def __init__(self, network, modules, **adam_options):
        self.kernels = [p for module in modules for p in module.parameters() if p.ndim > 1]
        others = [p for p in network.parameters() if all(p is not k for k in self.kernels)]
        self.adam = torch.optim.Adam(others, 1e-4, **adam_options)
        self.momenta, self.zero_grad = list(map(torch.zeros_like, self.kernels)), network.zero_grad

    @torch.no_grad()
    def step(self):
        self.adam.step()
        for kernel, momentum in zip(self.kernels, self.momenta, strict=True):
            x = kernel.grad.lerp(momentum.lerp_(kernel.grad, 0.1), 0.9).flatten(1)
            x = x.T if (is_tall := len(x) > x.shape[1]) else x
            x = x / (x.norm() + 1e-8)
            for _ in range(3):
                gram = x @ x.T
                x = torch.addmm(
                    x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445
                )
            kernel.mul_(1 - 1e-6).sub_((x.T if is_tall else x).reshape(kernel.shape), alpha=1e-4)
