"""The stacked capsule autoencoder in PyTorch, as the benchmark's yardstick.

It follows the equations directly, with no Python loop over parts or objects, and with PyTorch's own
`grid_sample` and attention. Its images are already on the canvas.
"""

import math

import torch
from peer_weights import DeepStem, MuonWithAdam, StridedStem, apply_dense, convert_tree
from torch import nn
from torch.nn import functional as F


def make_matrices(raw):
    """[..., 6] → [..., 2, 3]."""
    scale_x, scale_y = (raw[..., :2].sigmoid() + 0.01).unbind(-1)
    cos, sin = (2 * math.pi * raw[..., 2]).cos(), (2 * math.pi * raw[..., 2]).sin()
    shear, x, y = (5 * raw[..., 3:]).tanh().unbind(-1)
    first = [scale_x * cos + shear * scale_y * sin, -scale_x * sin + shear * scale_y * cos, x]
    return torch.stack([*first, scale_y * sin, scale_y * cos, y], -1).unflatten(-1, (2, 3))


def append_row(matrices):
    row = matrices.new_tensor([0, 0, 1]).expand(*matrices.shape[:-2], 1, 3)
    return torch.cat([matrices, row], -2)


def compute_entropy(mass):
    p = mass / (mass.sum(-1, keepdim=True) + 1e-8)
    return -(p * (p + 1e-8).log()).sum(-1)


class SCAE(nn.Module):
    """Takes our flat config `values` and `params`, and images [batch, height, width, 1]."""

    def __init__(self, values, params, mean, std):
        super().__init__()
        self.options = {key.partition(".")[2]: value for key, value in values.items()}
        self.mean, self.std = mean, std
        self.stem = (DeepStem if values["model.stem"] == "deep" else StridedStem)(params["stem"])
        self.weights = convert_tree({name: x for name, x in params.items() if name != "stem"})

    def make_optimizer(self, **options):
        if self.options["muon_rate"]:
            return MuonWithAdam(self, (self.stem, self.weights["context"]), **options)
        options.pop("fused")
        return torch.optim.RMSprop(self.parameters(), 3e-5, 0.9, 1e-3, momentum=0.9, **options)

    def add_noise(self, logits):
        amplitude = self.options["presence_noise"] * self.training
        return logits + amplitude * (2 * torch.rand_like(logits) - 1)

    def encode_parts(self, images):
        weights, count = self.weights["part_encoder"], self.options["parts"]
        maps = (self.stem((images - self.mean) / self.std) + weights["position_bias"]).flatten(1, 2)
        attention = apply_dense(weights["attention"], maps).softmax(1)
        values = torch.einsum("bpc,mcf->bpfm", maps, weights["kernel"])
        values = (values * attention[:, :, None]).sum(1) + weights["bias"][:, 0].T
        is_interleaved = self.options["part_attention"] == "interleaved"
        values = values.reshape(len(images), count, -1) if is_interleaved else values.mT
        poses = make_matrices(self.options["pose_gain"] * values[..., :6].float())
        weights, features = self.weights["part_decoder"], values[..., 6:-1]
        first, second = weights["color_hidden"], weights["color_output"]
        colors = apply_dense(second, apply_dense(first, features).relu()).sigmoid()
        logits = 0.5 + self.options["template_gain"] * (weights["template_logits"][..., 0] - 0.5)
        templates = logits.sigmoid() * colors[..., None]
        return poses, self.add_noise(values[..., -1].float()).sigmoid(), features, templates

    def encode_objects(self, poses, presence, features, templates):
        weights, presence = self.weights["context"], presence.detach()
        constants = poses.detach().flatten(2), 1 - presence[..., None]
        tokens = torch.cat([*constants, features, templates.detach().flatten(2)], -1)
        is_soft = self.options["presence_mask"] == "soft"
        mask = (presence.clamp_min(1e-16).log() if is_soft else -1e32 * (1 - presence))[:, None]

        def normalize(layer, x):
            return F.layer_norm(x, x.shape[-1:], layer["scale"], layer["bias"], 1e-6)

        x = apply_dense(weights["embedding"], tokens)
        for index in range(self.options["set_depth"]):
            block = weights[f"AttentionBlock_{index}"]
            y = F.scaled_dot_product_attention(
                *apply_dense(block["projections"], x).chunk(3, -1), mask
            )
            y = normalize(
                block["LayerNorm_0"], presence[..., None] * (apply_dense(block["output"], y) + x)
            )
            x = apply_dense(block["residual"], apply_dense(block["hidden"], y).relu())
            x = normalize(block["LayerNorm_1"], y + x)
        pooling = weights["AttentionPooling_0"]
        x = apply_dense(pooling["input"], x)
        query = apply_dense(pooling["query"], pooling["queries"]).expand(len(x), -1, -1)
        key, value = apply_dense(pooling["key"], x), apply_dense(pooling["value"], x)
        x = apply_dense(pooling, F.scaled_dot_product_attention(query, key, value, mask))

        weights, gain = self.weights["objects"], self.options["pose_gain"]
        x = apply_dense(weights["SeparateDense_0"], x.transpose(0, 1)).relu()
        x = apply_dense(
            weights["SeparateDense_2"], apply_dense(weights["SeparateDense_1"], x)
        ).relu()
        deformation, pose, logits, std = (
            apply_dense(weights[name], x).float()
            for name in ("deformation", "pose", "presence", "std")
        )
        log_presence = F.logsigmoid(self.add_noise(logits))
        return gain * deformation, gain * pose, log_presence[..., :1] + log_presence[..., 1:], std

    def compute_image_likelihood(self, images, poses, presence, templates):
        weights, std = self.weights["part_decoder"], self.options["pixel_std"]
        axes = [torch.linspace(-1, 1, side, device=images.device) for side in images.shape[2:]]
        y, x = torch.meshgrid(*axes, indexing="ij")
        points, pixels = (
            torch.stack([x, y, torch.ones_like(x)], -1).flatten(0, 1),
            images.flatten(1),
        )
        if self.training and self.options["pixel_fraction"] < 1:
            count = math.ceil(self.options["pixel_fraction"] * len(points))
            sampled = torch.rand(len(points), device=images.device).argsort()[:count]
            points, pixels = points[sampled], pixels[:, sampled]
        inverse = torch.linalg.inv_ex(append_row(poses))[0][..., :2, :].flatten(0, 1)
        alpha = self.options["template_gain"] * weights["alpha_logits"][..., 0]
        sources = torch.stack([templates, alpha.expand_as(templates)], 2).flatten(0, 1)
        warped = F.grid_sample(sources, (points @ inverse.mT)[:, None], align_corners=True)
        means, alpha = warped[:, :, 0].unflatten(0, presence.shape).unbind(2)
        background = weights["background_mean"].sigmoid(), F.softplus(weights["background_logit"])
        means, logits = (
            torch.cat([parts, scalar.expand_as(parts[:, :1])], 1)
            for parts, scalar in zip(
                (means, alpha + presence.log()[..., None]), background, strict=True
            )
        )
        terms = logits.log_softmax(1) - 0.5 * ((pixels[:, None] - means) / std) ** 2
        normalizer = math.log(std * math.sqrt(2 * math.pi))
        return images[0].numel() * (terms.logsumexp(1).mean(1) - normalizer)

    def compute_view_contrast(self, images, prior):
        count, strength = len(images), self.options["view_distortion"]
        draws = 2 * torch.rand(count, 40, device=images.device) - 1
        affine = torch.eye(2, 3, device=images.device) + strength * draws[:, :6].view(count, 2, 3)
        field = F.interpolate(draws[:, 6:38].view(count, 2, 4, 4), images.shape[2:], mode="bicubic")
        grid = F.affine_grid(affine, images.shape, True) + strength * 2 / 3 * field.permute(
            0, 2, 3, 1
        )
        views = F.grid_sample(images, grid, padding_mode="border", align_corners=True)
        thickness, gain = draws[:, 38:, None, None, None].unbind(1)
        extreme = F.max_pool2d(F.pad(thickness.sign() * views, (0, 1, 0, 1), "replicate"), 2, 1)
        views = views.lerp(thickness.sign() * extreme, thickness.abs()) * (0.3 * gain).exp()
        other = self.encode_objects(*self.encode_parts(views))[2].amax(-1).exp().T
        both = torch.cat([prior, other])
        both = F.normalize(both - both.mean(0))
        logits = (both @ both.T / self.options["view_temperature"]).fill_diagonal_(-math.inf)
        return F.cross_entropy(logits, torch.arange(2 * count, device=images.device).roll(count))

    def forward(self, images, labels=None):
        """The presences or, given `labels`, which it ignores, the loss."""
        images = images.permute(0, 3, 1, 2)
        poses, presence, features, templates = self.encode_parts(images)
        deformation, pose, log_presence, std = self.encode_objects(
            poses, presence, features, templates
        )
        prior = log_presence.amax(-1).exp().T
        if labels is None:
            return prior
        relations = (deformation + self.weights["objects"]["static_bias"]).unflatten(-1, (6, -1)).mT
        votes = make_matrices(pose)[:, :, None] @ append_row(make_matrices(relations))
        normal = torch.distributions.Normal(
            votes, F.softplus(std + 0.5)[..., None, None] + 0.01, False
        )
        terms = log_presence + normal.log_prob(poses.detach()).sum((-1, -2))
        totals = torch.cat([terms, torch.full_like(terms[:1], math.log(1e-4))]).logsumexp(0)
        mass, classes = (terms - totals).exp().sum(-1).T, self.options["expected_classes"]
        losses = {
            "image_likelihood": -self.compute_image_likelihood(images, poses, presence, templates),
            "part_likelihood": -(presence.detach() * totals).sum(-1),
            "deformation": 0.5 * deformation.square().sum((0, 2)),
            "prior_within": (prior.sum(1) - prior.shape[1] / classes) ** 2,
            "prior_between": (prior.sum(0) - len(prior) / classes) ** 2,
            "posterior_within": compute_entropy(mass),
            "posterior_between": -compute_entropy(mass.sum(0)),
        }
        if self.options["view_contrast"]:
            losses["view_contrast"] = self.compute_view_contrast(images, prior)
        return sum(self.options[name] * loss.mean() for name, loss in losses.items())
