"""The evaluator `representation`: how well features that saw no labels separate the classes."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from ibcaps_jax.clustering import compute_distances, fit_kmeans, match_clusters
from ibcaps_jax.data import Split
from ibcaps_jax.data.images import convert_images
from ibcaps_jax.devices import jit_initializer
from ibcaps_jax.evaluators.interface import EvaluatorInputs, register_evaluator
from ibcaps_jax.models import init_variables
from ibcaps_jax.models.interface import make_init_key
from ibcaps_jax.predictor import Predictor
from ibcaps_jax.tasks import Evaluation

MAX_FITTED_EXAMPLES = 60_000  # drawn from the training split
MAX_CLUSTERED_EXAMPLES = 10_000  # of those, for the centroids
MAX_PIXEL_SIDE = 32  # The baseline on pixels shrinks larger images.
L2_PENALTY = 1.0  # on the standardised features' weights, against the summed cross-entropy
MAX_ITERATIONS = 150  # of L-BFGS
PROJECTED_COUNT = 2_000


@register_evaluator(
    "representation", report="ibcaps_jax.evaluators.representation_report:make_parts"
)
def evaluate_representation(inputs: EvaluatorInputs) -> Evaluation:
    """Scores the model's features and the baselines'. It needs one label for each image."""
    predictor, test, train, info = inputs.predictor, inputs.test, inputs.train, inputs.info
    features = predictor("features", test.images)
    arrays = {"projection": project_features(features[:PROJECTED_COUNT])}
    if np.ndim(test.get("label", 0)) != 1:
        return Evaluation(arrays=arrays)
    if train is not None:
        order = np.random.default_rng(0).permutation(train.size)
        train = train.take(order[:MAX_FITTED_EXAMPLES])

    def flatten_pixels(images: np.ndarray) -> np.ndarray:
        sides = (min(side, MAX_PIXEL_SIDE) for side in images.shape[1:3])
        small = convert_images(images, (*sides, images.shape[-1]), info.preprocessing)
        return small.reshape(len(images), -1) / np.float32(255)

    untrained = make_untrained_predictor(inputs)
    extractors = {
        "features": lambda images: predictor("features", images),
        **{
            name: lambda images, name=name: predictor(f"details.{name}", images)
            for name in predictor.model.alternative_features
        },
        "untrained": lambda images: untrained("features", images),
        "pixels": flatten_pixels,
    }
    rows = {name: score_features(extract, train, test) for name, extract in extractors.items()}
    arrays["labels"] = test.labels[:PROJECTED_COUNT]
    return Evaluation(rows["features"], {"representation": rows}, arrays)


def make_untrained_predictor(inputs: EvaluatorInputs) -> Predictor:
    """The run's model with the weights from which it started."""
    model, shape = inputs.predictor.model, inputs.info.image_shape
    initialize = jit_initializer(lambda seed: init_variables(model, make_init_key(seed), shape))
    return Predictor(model, initialize(np.uint32(inputs.config.seed)), shape)


def score_features(
    extract: Callable[[np.ndarray], np.ndarray], train: Split | None, test: Split
) -> dict[str, float]:
    """Returns the accuracies on `test`. Without `train`, only the first can be measured.

    - cluster_accuracy: k-means and the matching are fitted on `test`, as by SCAE's authors.
    - held_out_cluster_accuracy: both are fitted on `train`.
    - linear_accuracy: of a softmax classifier that is fitted on `train`.
    """
    features = extract(test.images)
    classes, labels = np.unique(test.labels, return_inverse=True)
    _, clusters = cluster_features(features, labels, len(classes))
    scores = {"cluster_accuracy": float(np.mean(clusters == labels))}
    if train is None:
        return scores
    fitted, class_count = extract(train.images), int(train.labels.max()) + 1
    subset = slice(MAX_CLUSTERED_EXAMPLES)
    centroids, _ = cluster_features(fitted[subset], train.labels[subset], class_count)
    nearest = np.argmin(jax.jit(compute_distances)(features, centroids), 1)
    predicted = fit_linear_classifier(fitted, train.labels, class_count)(features)
    return scores | {
        "held_out_cluster_accuracy": float(np.mean(nearest == test.labels)),
        "linear_accuracy": float(np.mean(predicted == test.labels)),
    }


def cluster_features(
    features: np.ndarray, labels: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """k-means, with the clusters renumbered to match `labels`. Returns centroids and clusters."""
    weights = np.ones(len(features), np.float32)
    centroids, clusters = jax.device_get(
        fit_kmeans(jax.random.key(0), features, weights, count, count)
    )
    classes = match_clusters(clusters, labels, count)
    return centroids[classes.argsort()], classes[clusters]


def fit_linear_classifier(
    features: np.ndarray, labels: np.ndarray, class_count: int
) -> Callable[[np.ndarray], np.ndarray]:
    """Multinomial logistic regression. Returns a function from features to class indices."""
    from scipy.optimize import minimize

    mean, std = features.mean(0), features.std(0)
    std = np.maximum(std, 0.1 * std.mean() + 1e-12)  # Nearly constant features are not amplified.
    x = jnp.asarray((features - mean) / std)
    shape = x.shape[1] + 1, class_count

    def evaluate_objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = _differentiate_probe(flat.reshape(shape).astype(np.float32), x, labels)
        return float(loss), np.asarray(gradient, float).ravel()

    options = {"maxiter": MAX_ITERATIONS, "maxcor": 30}
    start = np.zeros(math.prod(shape))
    weights = minimize(evaluate_objective, start, jac=True, method="L-BFGS-B", options=options).x
    weights = weights.reshape(shape).astype(np.float32)
    return lambda new: np.argmax((new - mean) / std @ weights[:-1] + weights[-1], 1)


@jax.jit
@jax.value_and_grad
def _differentiate_probe(weights: Array, x: Array, labels: Array) -> Array:
    logits = jnp.matmul(x, weights[:-1], precision="highest") + weights[-1:]
    loss = optax.softmax_cross_entropy_with_integer_labels(logits, labels).sum()
    return (loss + L2_PENALTY / 2 * (weights[:-1] ** 2).sum()) / len(x)


def project_features(features: np.ndarray, count: int = 2) -> np.ndarray:
    """The first `count` principal components of `features` [n, any]."""
    from scipy.sparse.linalg import svds

    centred = np.pad(features - features.mean(0), [(0, count + 1)] * 2)  # svds needs count < rank
    if not centred.any():
        return np.zeros((len(features), count), np.float32)
    vectors, values, _ = svds(centred, count, rng=np.random.default_rng(0))
    return (vectors * values)[: len(features), values.argsort()[::-1]]
