"""The factory of the model `scae`."""

from ml_collections import ConfigDict

from ibcaps_jax.errors import UserError
from ibcaps_jax.layers.set_transformer import SetTransformer
from ibcaps_jax.models.build import ModelSpec
from ibcaps_jax.models.interface import Model
from ibcaps_jax.models.scae.constellations import ConstellationSCAE
from ibcaps_jax.models.scae.images import ImageSCAE
from ibcaps_jax.models.scae.objects import ObjectCapsules
from ibcaps_jax.models.scae.options import SCAE_OPTIONS, make_paper_values, make_tuned_values
from ibcaps_jax.models.scae.parts import PartEncoder
from ibcaps_jax.models.scae.templates import PartDecoder
from ibcaps_jax.models.stems import STEM_OPTIONS, build_stem
from ibcaps_jax.registry import register_model

VOTES_PER_CONSTELLATION = 4
SHARED_TERMS = (
    *("part_likelihood", "deformation", "prior_within", "prior_between"),
    *("posterior_within", "posterior_between"),
)


@register_model(
    "scae",
    title="SCAE",
    options=STEM_OPTIONS | SCAE_OPTIONS,
    defaults=make_paper_values,
    recipe_defaults={"tuned": make_tuned_values},
)
def build_scae(config: ConfigDict, spec: ModelSpec) -> Model:
    options = config.model
    if options.observations != "points":
        return _build_image_model(config, spec)
    if spec.image_shape[1:] != (1, 3):
        raise UserError(
            "model.observations=points needs sets [points, 1, 3] of x, y and presence, not "
            f"images of {list(spec.image_shape)}."
        )
    return ConstellationSCAE(
        _build_set_transformer(options),
        _build_objects(options, VOTES_PER_CONSTELLATION, is_similarity=True),
        _list_loss_weights(config, "activity"),
        options.expected_classes,
        **spec.fields,
    )


def _build_image_model(config: ConfigDict, spec: ModelSpec) -> Model:
    options, (height, width, channels) = config.model, spec.image_shape
    encoder = PartEncoder(
        options.parts,
        options.special_features,
        is_interleaved=options.part_attention == "interleaved",
        noise=options.presence_noise,
        pose_gain=options.pose_gain,
    )
    decoder = PartDecoder(
        options.parts,
        options.template_size,
        canvas_shape=(height + options.canvas_padding, width + options.canvas_padding, channels),
        std=options.pixel_std,
        pixel_fraction=options.pixel_fraction,
        gain=options.template_gain,
    )
    return ImageSCAE(
        build_stem(config, spec.dtype, squashed=False),
        encoder,
        decoder,
        _build_set_transformer(options),
        _build_objects(options, options.parts, is_similarity=False),
        _list_loss_weights(config, "image_likelihood", "view_contrast"),
        padding=options.canvas_padding,
        is_sobel=options.observations == "edges",
        class_count=options.expected_classes,
        view_distortion=config.loss.view_distortion,
        view_temperature=config.loss.view_temperature,
        **spec.fields,
    )


def _build_set_transformer(options: ConfigDict) -> SetTransformer:
    if options.set_width % options.set_heads or options.object_width % options.set_heads:
        raise UserError(
            f"model.set_heads={options.set_heads} must divide model.set_width={options.set_width} "
            f"and model.object_width={options.object_width}."
        )
    sizes = options.object_width, options.set_width, options.set_depth, options.set_heads
    return SetTransformer(options.objects, *sizes, is_soft=options.presence_mask == "soft")


def _build_objects(options: ConfigDict, vote_count: int, is_similarity: bool) -> ObjectCapsules:
    return ObjectCapsules(
        vote_count,
        options.object_hidden,
        is_similarity,
        noise=options.presence_noise,
        pose_gain=options.pose_gain,
        min_std=options.min_vote_std,
        annealed_std=options.annealed_vote_std,
    )


def _list_loss_weights(config: ConfigDict, *other_terms: str) -> tuple[tuple[str, float], ...]:
    """A term whose weight is 0 is left out, and so is never computed."""
    names = [name for name in (*SHARED_TERMS, *other_terms) if config.loss[name]]
    if not names:
        raise UserError(
            "Every weight of SCAE's loss is 0. Raise one, such as loss.part_likelihood."
        )
    return tuple((name, config.loss[name]) for name in names)
