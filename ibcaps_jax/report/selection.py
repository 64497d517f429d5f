"""Choosing among runs by their validation scores, which leaves their test scores unbiased."""

from ibcaps_jax.report.groups import Group

# Scores are comparable only on one validation split.
SPLIT_KEYS = ("data.seed", "data.validation_fraction", "data.test_fraction", "data.train_limit")
OWN_METRIC = "loss"  # Each model, and each choice of weights, defines its own.


def find_best_group(groups: list[Group]) -> Group | None:
    """Returns the group whose seeds do best on validation, if two or more can be compared."""
    scored = [group for group in groups if group.has_result("selection")]
    protocols = {
        (g.fingerprint, g.results["selection"]["metric"], *(g.settings[key] for key in SPLIT_KEYS))
        for g in scored
    }
    if (
        len(scored) < 2
        or len(protocols) > 1
        or scored[0].results["selection"]["metric"] == OWN_METRIC
    ):
        return None
    choose = min if scored[0].results["selection"]["lower_is_better"] else max
    return choose(scored, key=lambda group: group.stack_results("selection", "score").mean())
