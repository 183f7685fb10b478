"""The inputs that all cases share. Every number is exact in f32."""

import math

import jax
import jax.numpy as jnp
import numpy as np

STEPS = 12

# Sorted by path, which is also the order of a flattened tree: (path, shape, size of its gradients).
LEAVES = [
    ("conv/kernel", (2, 2, 3, 5), 0.125),
    ("dense/bias", (19,), 1.5),
    ("dense/kernel", (7, 5), 0.25),
    ("embedding", (3, 9), 0.0625),
    ("gain", (), 0.5),
    ("stack", (2, 5, 3), 0.25),
]
SIZES = [math.prod(shape) for _, shape, _ in LEAVES]
STARTS = np.cumsum([0, *SIZES[:-1]])
SIZE = sum(SIZES)

# No later value beats the first, but the means of pairs rise and fall: both kinds of plateau occur.
VALUES = [1.0, 5.0, 2.5, 2.75, 2.25, 3.0, 1.25, 1.75, 1.5, 2.0, 1.125, 1.375]


def _draw():
    rng = np.random.RandomState(0)  # NumPy keeps this generator's stream fixed.
    params = 0.5 * rng.randn(SIZE)
    sizes = np.repeat([size for _, _, size in LEAVES], SIZES)
    gradients = sizes * (0.6 * rng.randn(SIZE) + 0.8 * rng.randn(STEPS, SIZE))
    gradients[rng.rand(STEPS, SIZE) < 0.03] = 0.0
    return params.astype(np.float32), gradients.astype(np.float32)


PARAMS, GRADIENTS = _draw()

# One bad step, and later three in a row.
GRADIENTS_WITH_NANS = GRADIENTS.copy()
GRADIENTS_WITH_NANS[[2, 5, 6, 7], [3, 70, SIZE - 1, 100]] = np.nan


def to_tree(flat, dtype):
    tree = {}
    for (path, shape, _), values in zip(LEAVES, np.split(flat, STARTS[1:]), strict=True):
        *folders, name = path.split("/")
        node = tree
        for folder in folders:
            node = node.setdefault(folder, {})
        node[name] = jax.device_put(values.reshape(shape).astype(dtype))
    return tree


def to_flat(tree):
    return np.concatenate([np.asarray(leaf, np.float64).ravel() for leaf in jax.tree.leaves(tree)])


def rosenbrock(tree):
    x = jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(tree)])
    return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)
