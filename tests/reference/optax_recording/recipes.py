"""Builds the optax transformation that a recipe describes."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import optax

from . import papers


def selects(mask, path, rank):
    return (
        ("include" not in mask or any(re.search(pattern, path) for pattern in mask["include"]))
        and not any(re.search(pattern, path) for pattern in mask.get("exclude", []))
        and rank >= mask.get("min_rank", 0)
    )


def first_match(rules, path):
    return next((rule for rule in rules if re.search(rule.get("match", ""), path)), None)


def _per_leaf(function):
    def resolve(tree):
        return jax.tree.map_with_path(
            lambda keys, leaf: function("/".join(key.key for key in keys), leaf.ndim), tree
        )

    return resolve


def _dimension_numbers(rules, path):
    rule = first_match(rules, path)
    return rule and optax.contrib.MuonDimensionNumbers(rule["reduction_axis"], rule["output_axis"])


def _schedule(recipe):
    ((name, arguments),) = recipe.items()
    schedule = getattr(optax, name)(**arguments)
    # JAX divides an int32 count in f32, even under jax_enable_x64.
    return lambda count: schedule(jnp.asarray(count, int))


def _argument(name, value):
    if name in ("inner", "linesearch", "base_optimizer", "optimizer", "adv_optimizer"):
        return value and build(value)
    if name == "transforms":
        return {label: build(recipe) for label, recipe in value.items()}
    if name.endswith("mask"):
        return _per_leaf(lambda path, rank: selects(value, path, rank))
    if name == "param_labels":
        return _per_leaf(lambda path, _: first_match(value, path)["label"])
    if name.endswith("dimension_numbers"):
        return _per_leaf(lambda path, _: _dimension_numbers(value, path))
    if isinstance(value, dict):
        return _schedule(value)
    return tuple(value) if isinstance(value, list) else value


def _multi_steps(inner, **arguments):
    # The default accumulator is f32 even for f64 gradients.
    dtype = np.float64 if jax.config.jax_enable_x64 else np.float32
    steps = optax.MultiSteps(inner, accumulator_dtype=dtype, **arguments)
    return optax.GradientTransformationExtraArgs(steps.init, steps.update)


def _lookahead(inner, **arguments):
    """Keeps the slow weights in the state and emits the fast weights' updates."""
    tx = optax.lookahead(inner, **arguments)

    def init(params):
        return tx.init(optax.LookaheadParams.init_synced(params)), params

    def update(grads, state, params):
        inner_state, slow = state
        updates, inner_state = tx.update(grads, inner_state, optax.LookaheadParams(fast=params, slow=slow))
        return updates.fast, (inner_state, optax.apply_updates(slow, updates.slow))

    return optax.GradientTransformation(init, update)


def _selective_transform(inner, freeze_mask):
    """optax takes only a finished tree for this mask, so it is resolved when the leaves are known."""

    def resolved(tree):
        return optax.selective_transform(inner, freeze_mask=freeze_mask(tree))

    return optax.GradientTransformationExtraArgs(
        lambda params: resolved(params).init(params),
        lambda grads, *rest, **extra: resolved(grads).update(grads, *rest, **extra),
    )


def _with_scalars_as_vectors(factory):
    """For the rules that, in optax, fail on a scalar or change its shape."""

    def lift(tree):
        return jax.tree.map(jnp.atleast_1d, tree)

    def make(**arguments):
        tx = factory(**arguments)

        def update(grads, state, params):
            updates, state = tx.update(lift(grads), state, lift(params))
            return jax.tree.map(lambda u, g: u.reshape(g.shape), updates, grads), state

        return optax.GradientTransformation(lambda params: tx.init(lift(params)), update)

    return make


def _with_given_hessian(factory):
    given = optax.GradientTransformationExtraArgs(
        lambda _: (), lambda _, state, hessian_diagonal, **extra: (hessian_diagonal, state)
    )
    return lambda **arguments: factory(hessian_diagonal_fn=given, **arguments)


def _sam(**arguments):
    tx = optax.contrib.sam(**arguments)

    def update(grads, state, params, value_fn=None, **_):
        return tx.update(grads, state, params, grad_fn=lambda point, _: jax.grad(value_fn)(point))

    return optax.GradientTransformationExtraArgs(tx.init, update)


class _WideNumpy:
    """GaLore casts to f32 for its SVD even in an f64 run."""

    def __getattr__(self, name):
        return getattr(jnp, "float64" if name == "float32" and jax.config.jax_enable_x64 else name)


def _galore(factory):
    optax.contrib._galore.jnp = _WideNumpy()

    def make(weight_dimension_numbers=None, **arguments):
        def numbers(tree):
            def convert(each):
                return each and optax.contrib.GaLoreDimensionNumbers(*each)

            is_numbers = optax.contrib._muon._is_weight_dim_nums
            return jax.tree.map(convert, weight_dimension_numbers(tree), is_leaf=is_numbers)

        return factory(weight_dimension_numbers=weight_dimension_numbers and numbers, **arguments)

    return make


_ADAPTED = {
    "galore": _galore(optax.contrib.galore),
    "scale_by_galore": _galore(optax.contrib.scale_by_galore),
    "sam": _sam,
    "sophia": _with_given_hessian(optax.contrib.sophia),
    "scale_by_sophia": _with_given_hessian(optax.contrib._sophia.scale_by_sophia),
    "acprop": papers.acprop,
    "scale_by_acprop": papers.scale_by_acprop,
    "adadelta": papers.adadelta,
    "adafactor": papers.adafactor,
    "momo": papers.with_proximal_decay(optax.contrib.momo, 1.0),
    "momo_adam": papers.with_proximal_decay(optax.contrib.momo_adam, 1e-2),
    "adan": papers.adan,
    "scale_by_adan": papers.scale_by_adan,
    "rprop": papers.rprop,
    "scale_by_rprop": papers.scale_by_rprop,
    "multi_steps": _multi_steps,
    "lookahead": _lookahead,
    "selective_transform": _selective_transform,
    "schedule_free": lambda inner, **arguments: papers.schedule_free(inner, **arguments),
    "sm3": _with_scalars_as_vectors(optax.sm3),
    "scale_by_sm3": _with_scalars_as_vectors(optax.scale_by_sm3),
    "scale_by_distance_over_gradients": _with_scalars_as_vectors(optax.scale_by_distance_over_gradients),
}


def optax_function(name):
    if name == "multi_steps":
        return optax.MultiSteps
    if name == "scale_by_shape":
        return optax.contrib._muon.scale_by_shape
    for module in (optax.contrib._cocob, optax.contrib._dog, optax.contrib._sophia):
        if hasattr(module, name):
            return getattr(module, name)
    return getattr(optax, name, None) or getattr(optax.contrib, name)


def _is_frozen(node, path, rank):
    """Whether a selective_transform or a freeze anywhere in the recipe holds this leaf still."""
    if isinstance(node, list):
        return any(_is_frozen(item, path, rank) for item in node)
    if not isinstance(node, dict):
        return False
    for name, mask in (("selective_transform", "freeze_mask"), ("freeze", "mask")):
        if name in node and selects(node[name][mask], path, rank):
            return True
    if "masked" in node and not selects(node["masked"]["mask"], path, rank):
        return False
    if "param_labels" in node:
        return _is_frozen(node["transforms"][first_match(node["param_labels"], path)["label"]], path, rank)
    return _is_frozen(list(node.values()), path, rank)


def build_whole(recipe):
    """In optax a later link, such as a decay, moves frozen leaves, so they are frozen again at the end."""
    tx = build(recipe)
    frozen = _per_leaf(lambda path, rank: _is_frozen(recipe, path, rank))

    def update(grads, state, params, **extra):
        updates, state = tx.update(grads, state, params, **extra)
        updates = jax.tree.map(lambda u, still: jnp.zeros_like(u) if still else u, updates, frozen(params))
        return updates, state

    return optax.GradientTransformationExtraArgs(tx.init, update)


def build(recipe):
    ((name, body),) = recipe.items()
    if name == "chain":
        return optax.chain(*map(build, body))
    if name == "named_chain":
        return optax.named_chain(*((key, build(link)) for item in body for key, link in item.items()))
    factory = _ADAPTED.get(name) or optax_function(name)
    return optax.with_extra_args_support(
        factory(**{key: _argument(key, value) for key, value in body.items()})
    )
