"""Reading results.json of any format."""

from pathlib import Path
from typing import Any

from ibcaps_jax.errors import UserError
from ibcaps_jax.files import read_json
from ibcaps_jax.metrics import compute_class_metrics

type Results = dict[str, Any]  # See docs/runs.md.

FORMAT_1_METRICS = (
    *("clean_accuracy", "balanced_accuracy"),
    *("mean_corrupted_accuracy", "held_out_accuracy", "kl_nats"),
)


def read_results(path: Path) -> Results:
    """Returns the results in `path`, with the entries that later formats have added."""
    results = read_json(path)
    if "config" not in results or not {"metrics", "confusion"} & results.keys():
        raise UserError(f"{path} does not hold a run's results.")
    if "metrics" not in results:
        results |= compute_class_metrics(results["confusion"], results["data"]["class_names"])
        metrics = {key: results[key] for key in FORMAT_1_METRICS if results.get(key) is not None}
        results |= {"task": "single_label", "metrics": metrics}
    if "selection" not in results and "validation_accuracy" in results:
        metric = "balanced_accuracy" if "validation_balanced_accuracy" in results else "accuracy"
        score = results[f"validation_{metric}"]
        results["selection"] = {"metric": metric, "lower_is_better": False, "score": score}
    if "code" not in results:  # Format 1 has the digest of a user's aggregator in data.json.
        data_path = path.with_name("data.json")
        results["code"] = read_json(data_path).get("code") if data_path.exists() else None
    return results
