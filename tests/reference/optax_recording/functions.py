"""Recordings of what is not a transformation: functions of trees, and a whole L-BFGS run."""

import jax
import numpy as np
import optax

from .inputs import GRADIENTS, PARAMS, rosenbrock, to_flat, to_tree

# Each takes the parameters first. A string names another tree. Balls are met from outside and from inside.
_CALLS = [
    ("projection_non_negative", {}),
    ("projection_box", {"lower": -0.25, "upper": 0.5}),
    ("projection_box", {"lower": "lower", "upper": "upper"}),
    *(
        (f"projection_{name}", arguments)
        for name in ["hypercube", "simplex", "l1_sphere", "l1_ball", "l2_sphere", "l2_ball", "linf_ball"]
        for arguments in [{}, {"scale": 0.375}, {"scale": 200.0}]
    ),
    ("projection_vector", {"a": "other"}),
    ("projection_hyperplane", {"a": "other", "b": 20.0}),
    ("projection_halfspace", {"a": "other", "b": 20.0}),
    ("projection_halfspace", {"a": "other", "b": -20.0}),
    ("incremental_update", {"old_tensors": "other", "step_size": 0.25}),
    ("periodic_update", {"old_tensors": "other", "steps": 6, "update_period": 3}),
    ("periodic_update", {"old_tensors": "other", "steps": 7, "update_period": 3}),
]
_TREES = {"other": GRADIENTS[0], "lower": -np.abs(GRADIENTS[1]), "upper": np.abs(GRADIENTS[2])}


def _call(name, arguments):
    params = to_tree(PARAMS, np.float64)
    values = {k: to_tree(_TREES[v], np.float64) if isinstance(v, str) else v for k, v in arguments.items()}
    function = getattr(optax.projections if name.startswith("projection") else optax, name)
    if name == "projection_hypercube" or isinstance(values.get("lower"), float):
        # optax takes a number for a bound only if the tree is a single array.
        return jax.tree.map(lambda leaf: function(leaf, **values), params)
    return function(params, **values)


def record_functions(store):
    offsets = {name: {"tree": store(values)} for name, values in _TREES.items()}
    return [
        {
            "function": name,
            "arguments": {key: offsets.get(value, value) for key, value in arguments.items()},
            "result": store(to_flat(_call(name, arguments))),
        }
        for name, arguments in _CALLS
    ]


def record_rosenbrock():
    tx = optax.lbfgs()
    value_and_grad = optax.value_and_grad_from_state(rosenbrock)

    @jax.jit
    def step(x, state):
        value, grad = value_and_grad(x, state=state)
        updates, state = tx.update(grad, state, x, value=value, grad=grad, value_fn=rosenbrock)
        return optax.apply_updates(x, updates), state

    start, tolerance = [-1.2, 1.0], 1e-6
    x = np.tile(start, 50)
    state = tx.init(x)
    steps, evaluations = 0, 1
    while steps == 0 or np.linalg.norm(state[-1].grad) >= tolerance:
        x, state = step(x, state)
        steps += 1
        evaluations += int(state[-1].info.num_linesearch_steps)
    return {
        "dimensions": len(x),
        "start": start,
        "gradient_norm": tolerance,
        "steps": steps,
        "evaluations": evaluations,
        "value": float(state[-1].value),
    }
