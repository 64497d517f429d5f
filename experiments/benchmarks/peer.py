"""IBCapsNet and CapsNet in PyTorch, on the `paper` recipe, as the benchmark's yardstick.

They are written as a careful PyTorch user would: no Python loop over classes, no copies of the
routing matrices, and no decoder at inference.
"""

import numpy as np
import torch
from torch import nn


def squash(s, dim=-1):
    norm = s.norm(dim=dim, keepdim=True)
    return s * (norm / (1 + norm**2))


class Bottleneck(nn.Module):
    def __init__(self, capsules, classes):
        super().__init__()
        self.context = nn.Sequential(nn.Linear(capsules, 512), nn.ReLU(), nn.Linear(512, 256))
        shapes = [(256, 128), (128,), (128, 32), (32,)]
        self.encoders = nn.ParameterList(torch.zeros(classes, *shape) for shape in shapes)

    def forward(self, u):
        w1, b1, w2, b2 = self.encoders
        hidden = (torch.einsum("bi,cio->bco", self.context(u.mean(-1)), w1) + b1).relu()
        mean, log_variance = (torch.einsum("bci,cio->bco", hidden, w2) + b2).float().chunk(2, -1)
        z = mean + (0.5 * log_variance).exp() * torch.randn_like(mean) if self.training else mean
        kl = 0.5 * (mean**2 + log_variance.exp() - 1 - log_variance).sum(-1).mean(-1)
        return z, 1e-3 * kl


class Routing(nn.Module):
    def __init__(self, capsules, classes):
        super().__init__()
        self.votes = nn.Parameter(torch.zeros(capsules, classes, 16, 8))

    def forward(self, u):
        votes = torch.einsum("bni,ncoi->bcno", u, self.votes).contiguous()
        logits = u.new_zeros(votes.shape[:3], dtype=torch.float32)
        for iteration in range(3):
            v = squash((logits.softmax(1)[:, :, None] @ votes)[:, :, 0].float())
            if iteration < 2:
                logits = logits + (votes @ v[..., None])[..., 0]
        return v, 0.0


class Network(nn.Module):
    """Takes images [batch, height, width, channels] in [0, 1]."""

    def __init__(self, name, shape, classes, mean, std):
        super().__init__()
        self.name, self.mean, self.std = name, mean, std
        self.stem = nn.Sequential(nn.Conv2d(shape[2], 256, 9), nn.ReLU(), nn.Conv2d(256, 256, 9, 2))
        capsules = 32 * ((shape[0] - 17) // 2 + 1) * ((shape[1] - 17) // 2 + 1)
        self.aggregator = (Routing if name == "capsnet" else Bottleneck)(capsules, classes)
        self.decoder = nn.Sequential(
            *(nn.Linear(16 * classes, 512), nn.ReLU(), nn.Linear(512, 1024), nn.ReLU()),
            *(nn.Linear(1024, int(np.prod(shape))), nn.Sigmoid()),
        )

    def forward(self, images, labels=None):
        """The scores or, given labels, the loss."""
        x = ((images - self.mean) / self.std).permute(0, 3, 1, 2).contiguous()
        s = self.stem(x).unflatten(1, (8, 32)).permute(0, 3, 4, 2, 1)
        capsules, penalty = self.aggregator(squash(s.flatten(1, 3)))
        scores = capsules.norm(dim=-1)
        if labels is None:
            return scores
        classes = torch.arange(scores.shape[1], device=scores.device)
        target = (labels[:, None] == classes).float()
        margin = (
            target * (0.9 - scores).relu() ** 2 + 0.5 * (1 - target) * (scores - 0.1).relu() ** 2
        )
        chosen = labels if self.training and self.name == "capsnet" else scores.argmax(1)
        masked = capsules * (chosen[:, None] == classes)[..., None]
        error = (self.decoder(masked.flatten(1)).float() - images.flatten(1)).square().sum(1)
        return (margin.sum(1) + 0.0005 * error + penalty).mean()

    def make_optimizer(self, **options):
        return torch.optim.Adam(self.parameters(), 1e-4, **options)

    def take_weights(self, params):
        """Copies ours in, so that the two can be checked against each other."""
        stem, aggregator = params["stem"], params["aggregator"]

        def dense(module):
            layers = [module[name] for name in sorted(module)]
            return [x for layer in layers for x in (layer["kernel"], layer["bias"])]

        arrays = [stem["conv_kernel"].transpose(3, 2, 0, 1), stem["conv_bias"]]
        arrays += [stem["kernel"].transpose(3, 2, 0, 1), stem["bias"].ravel()]
        if self.name == "capsnet":
            arrays += [aggregator["votes"].transpose(3, 0, 1, 2)]
        else:
            arrays += [x.T for x in dense(aggregator["context"])] + dense(aggregator["encoders"])
        arrays += [x.T for x in dense(params["decoder"])]
        with torch.no_grad():
            for parameter, array in zip(self.parameters(), arrays, strict=True):
                parameter.copy_(torch.tensor(array))
        return self


def capture_graph(function):
    """Records `function` in a CUDA graph. Returns a function that replays it."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):  # Compilation and autotuning cannot be captured.
            function()
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        output = function()

    def replay_graph():
        graph.replay()
        return output

    return replay_graph


class Peer:
    """A network with its optimiser, in one of PyTorch's styles.

    "plain" is eager float32. "tuned" adds channels-last, fused Adam and, where the hardware has it,
    bfloat16. "compiled" adds `torch.compile` to that. "graphed", for CUDA only, also records the
    whole training step, and each prediction, in a CUDA graph.
    """

    def __init__(self, network, style, images, labels):
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.network, tuned = network.to(self.device), style != "plain"
        if self.device == "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
            torch.backends.cudnn.benchmark = tuned
        else:
            native = torch.cpu._is_avx512_bf16_supported()
        self.bfloat16, self.graphed = tuned and native, style == "graphed"
        if tuned:
            network.stem.to(memory_format=torch.channels_last)
        compiled = style in ("compiled", "graphed")
        self.forward = torch.compile(network, dynamic=False) if compiled else network
        self.optimizer = network.make_optimizer(fused=tuned or None, capturable=self.graphed)
        self.images = torch.tensor(images, device=self.device)
        self.labels = torch.tensor(labels, device=self.device).long()
        self.step, self.predictors = None, {}

    def autocast(self):
        return torch.autocast(self.device, torch.bfloat16, self.bfloat16, cache_enabled=False)

    def run_step(self):
        self.optimizer.zero_grad()
        with self.autocast():
            loss = self.forward(self.images / 255, self.labels)
        loss.backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
        self.optimizer.step()
        return loss

    def train(self, steps):
        self.network.train()
        if self.step is None:
            self.step = capture_graph(self.run_step) if self.graphed else self.run_step
        for _ in range(steps):
            loss = self.step()
        return loss.item()

    def scores(self, images):
        """From uint8 on the host to NumPy, as our `model.scores`."""
        self.network.eval()
        if images.shape not in self.predictors:
            inputs = torch.tensor(images, device=self.device)

            def compute_scores():
                with torch.no_grad(), self.autocast():
                    return self.forward(inputs / 255)

            self.predictors[images.shape] = (
                inputs,
                capture_graph(compute_scores) if self.graphed else compute_scores,
            )
        inputs, compute_scores = self.predictors[images.shape]
        inputs.copy_(torch.from_numpy(images))
        return compute_scores().cpu().numpy()
