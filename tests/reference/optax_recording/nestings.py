"""Seeded random compositions of combinators, wrappers, stages and optimizers."""

import random

from .cases import ADAM, FALLING, RATE, linear
from .inputs import LEAVES
from .recipes import first_match, selects

_RULES = [
    {"adabelief": RATE},
    {"adafactor": {**RATE, "min_dim_size_to_factor": 3}},
    {"adagrad": FALLING},
    {"adam": {**FALLING, **ADAM}},
    {"adamw": {**RATE, "weight_decay": 0.25}},
    {"adaptive_grad_clip": {"clipping": 0.25}},
    {"add_decayed_weights": {"weight_decay": linear(0.25, 0.05)}},
    {"apply_every": {"k": 2}},
    {"centralize": {}},
    {"clip": {"max_delta": 0.1}},
    {"clip_by_block_rms": {"threshold": 0.1}},
    {"clip_by_global_norm": {"max_norm": 0.5}},
    {"ema": {"decay": 0.6}},
    {"lamb": RATE},
    {"lion": RATE},
    {"normalize_by_update_norm": {}},
    {"novograd": RATE},
    {"rmsprop": {**RATE, "momentum": 0.5}},
    {"scale": {"step_size": -0.5}},
    {"scale_by_param_block_rms": {}},
    {"scale_by_trust_ratio": {"trust_coefficient": 0.1}},
    {"sgd": {**FALLING, "momentum": 0.8, "nesterov": True}},
    {"sm3": RATE},
    {"trace": {"decay": 0.5}},
]
_KINDS = [
    "chain",
    "chain",
    "named_chain",
    "multi_transform",
    "multi_transform",
    "masked",
    "selective_transform",
    "multi_steps",
    "apply_if_finite",
    "lookahead",
]


def _mask(rng, leaves):
    """Selects some of the leaves, never all, and has no pattern that matches none."""
    paths = [path for path, _ in rng.sample(leaves, rng.randint(1, len(leaves) - 1))]
    masks = [{"include": paths}, {"exclude": paths}, {"min_rank": 1}, {"min_rank": 2}]
    return rng.choice([m for m in masks if 0 < sum(selects(m, *leaf) for leaf in leaves) < len(leaves)])


def _groups(rng, leaves, depth):
    named = rng.sample(leaves, rng.randint(1, len(leaves) - 1))
    rules = [*({"match": path, "label": rng.choice("ab")} for path, _ in named), {"label": "rest"}]
    transforms = {}
    for label in sorted({rule["label"] for rule in rules}):
        members = [leaf for leaf in leaves if first_match(rules, leaf[0])["label"] == label]
        transforms[label] = _recipe(rng, members, depth)
    return {"param_labels": rules, "transforms": transforms}


def _recipe(rng, leaves, depth, may_stop=True):
    if depth == 0 or (may_stop and rng.random() < 0.3):
        return rng.choice(_RULES)
    kind = rng.choice(_KINDS) if len(leaves) > 1 else "chain"

    def inner(members=leaves):
        return _recipe(rng, members, depth - 1)

    match kind:
        case "chain":
            body = [inner() for _ in range(rng.randint(2, 3))]
        case "named_chain":
            body = [{name: inner()} for name in rng.sample("xyz", 2)]
        case "multi_transform":
            body = _groups(rng, leaves, depth - 1)
        case "masked":
            mask = _mask(rng, leaves)
            body = {"inner": inner([leaf for leaf in leaves if selects(mask, *leaf)]), "mask": mask}
        case "selective_transform":
            mask = _mask(rng, leaves)
            body = {
                "inner": inner([leaf for leaf in leaves if not selects(mask, *leaf)]),
                "freeze_mask": mask,
            }
        case "multi_steps":
            body = {"inner": inner(), "every_k_schedule": 2, "use_grad_mean": rng.random() < 0.5}
        case "apply_if_finite":
            body = {"inner": inner(), "max_consecutive_errors": 3}
        case "lookahead":
            body = {"inner": inner(), "sync_period": rng.randint(2, 3), "slow_step_size": 0.5}
    return {kind: body}


def _without_lookaheads(node, taken):
    """The same recipe with each lookahead's inner one in its place. `taken` gets their other arguments."""
    if isinstance(node, list):
        return [_without_lookaheads(item, taken) for item in node]
    if not isinstance(node, dict):
        return node
    if "lookahead" in node:
        taken.append({key: value for key, value in node["lookahead"].items() if key != "inner"})
        return _without_lookaheads(node["lookahead"]["inner"], taken)
    return {key: _without_lookaheads(value, taken) for key, value in node.items()}


def nesting(seed):
    """A chain of two compositions, each up to three combinators deep."""
    rng = random.Random(seed)
    leaves = [(path, len(shape)) for path, shape, _ in LEAVES]
    first, last = _recipe(rng, leaves, 3, may_stop=False), _recipe(rng, leaves, 1)
    # optx's lookahead waits for the stages after it and optax's does not, so one of those goes outside.
    taken = []
    recipe = {"chain": [_without_lookaheads(first, taken), last]}
    return {"lookahead": {"inner": recipe, **taken[0]}} if taken else recipe
