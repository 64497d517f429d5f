import chex
import jax
import numpy as np
import pytest
from helpers import TINY_MODEL

from ibcaps_jax import UserError
from ibcaps_jax.benchmark.case import make_random_dataset
from ibcaps_jax.config import flatten, resolve
from ibcaps_jax.layers import DeepCapsules
from ibcaps_jax.training.freezing import use_frozen_statistics
from ibcaps_jax.training.optimizer import make_optimizer
from ibcaps_jax.training.step import make_trainer


def make_frozen_trainer(parts):
    config = resolve(TINY_MODEL | {"model.stem": "deep", "train.frozen": parts})
    return make_trainer(config, make_random_dataset(config, (8, 8, 1), 3))


def test_a_frozen_part_has_no_optimiser_state_and_leaves_the_step_unchanged():
    trainer = make_frozen_trainer("stem")
    paths = [jax.tree_util.keystr(p) for p, _ in jax.tree.leaves_with_path(trainer.state_shapes)]
    assert not [path for path in paths if "optimizer" in path and "stem" in path]
    program = jax.make_jaxpr(trainer.take_step)(trainer.state_shapes, trainer.input_shapes).jaxpr
    is_unchanged = [x is y for x, y in zip(program.invars, program.outvars, strict=False)]
    assert is_unchanged == ["stem" in path for path in paths]


def test_a_frozen_batch_norm_uses_its_running_statistics():
    stem, rng = DeepCapsules(4, 2, 2), np.random.default_rng(0)
    images = rng.random((2, 4, 4, 1), "f4")
    shapes = jax.eval_shape(stem.init, jax.random.key(0), images)
    variables = jax.tree.map(lambda x: 0.1 + rng.random(x.shape, "f4"), shapes)

    @jax.jit
    def apply_both(variables):
        nested = {name: {"stem": tree} for name, tree in variables.items()}
        with use_frozen_statistics(nested, ["stem"]):
            frozen = stem.apply(variables, images, True, mutable="batch_stats")
        return frozen, stem.apply(variables, images, False)

    (actual, updates), expected = apply_both(variables)
    chex.assert_trees_all_close(actual, expected, atol=1e-6)
    chex.assert_trees_all_equal(updates["batch_stats"], variables["batch_stats"])


@pytest.mark.parametrize(
    ("parts", "message"),
    [("aggregator/contex", "mean 'aggregator/context'"), ("stem,aggregator,decoder", "no param")],
)
def test_invalid_parts_are_refused(parts, message):
    with pytest.raises(UserError, match=message):
        make_frozen_trainer(parts)


def test_pretrained_weights_get_a_lower_rate():
    config = resolve({"model.stem": "resnet18", "train.schedule": "constant"})
    weights = {
        "params": {"stem": {"backbone": {"kernel": np.ones(1, "f4")}}, "head": np.ones(1, "f4")}
    }
    optimizer = make_optimizer(config, 10)
    updates = flatten(jax.jit(lambda w: optimizer.update(w, optimizer.init(w), w)[0])(weights))
    assert updates["params.head"] == pytest.approx(-1.5e-3, 1e-3)
    assert updates["params.stem.backbone.kernel"] == pytest.approx(-1.5e-4, 1e-3)
