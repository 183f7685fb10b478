"""Records optax's losses and their gradients, per-example clips and tree arithmetic, in functions.json."""

import json
from pathlib import Path

import jax
import numpy as np
import optax

jax.config.update("jax_enable_x64", True)
random = np.random.default_rng(0)


def normal(*shape, size=2.0):
    """Exact in f32."""
    return np.round(random.normal(size=shape) * size * 64) / 64


def simplex(*shape, axis=-1):
    values = random.integers(0, 3, shape) + 1.0 * (np.indices(shape)[axis] == 0)
    return np.float32(values / values.sum(axis, keepdims=True)).astype(float)


def flags(*shape):
    return random.random(shape) < 0.7


def sequences(size):
    """Repeats, no labels at all, labels that do not fit their frames, and a padded frame in the middle."""
    labels = np.array([[1, 1, 2], [3, 2, 0], [0, 0, 0], [2, 2, 2], [1, 3, 1]])
    label_paddings = np.array([[0, 0, 0], [0, 0, 1], [1, 1, 1], [0, 0, 0], [0, 0, 0]], float)
    frame_paddings = np.zeros((5, 6))
    frame_paddings[1, 4:] = frame_paddings[3, 3:] = frame_paddings[4, 2] = 1
    return [normal(5, 6, 5, size=size), frame_paddings, labels, label_paddings]


def losses():
    kinks = np.array([-1.5, -1.0, 0.0, 1.0, 1.5, 1e4])
    for name in ("squared_error", "l2_loss", "huber_loss", "log_cosh"):
        yield name, [normal(2, 3), normal(2, 3)], {}
        yield name, [kinks], {}
    yield "huber_loss", [normal(2, 3), normal(3)], {"delta": 1.5}
    yield "hinge_loss", [kinks, np.array([-1.0, -1, 1, 1, -1, 1])], {}
    for size in (2, 1e4):
        soft = np.array([0, 1, 0.25, 1, 0, 0.5])
        yield "sigmoid_binary_cross_entropy", [normal(2, 6, size=size), soft], {}
        yield "softmax_cross_entropy", [normal(3, 4, size=size), simplex(3, 4)], {}
        yield "softmax_cross_entropy_with_integer_labels", [normal(3, 4, size=size), np.array([3, 0, 1])], {}
        yield "dice_loss", [normal(2, 2, 3, 3, size=size), simplex(2, 2, 3, 3)], {}
        yield "ctc_loss", sequences(size), {}
        yield "triplet_margin_loss", [normal(6, 3, size=size) for _ in range(3)], {}
        yield "ntxent", [normal(7, 3, size=size), np.array([0, 1, 0, 2, 1, 0, 3])], {}
        for name in ("cosine_similarity", "cosine_distance"):
            yield name, [normal(2, 4, size=size), normal(2, 4)], {}
    yield "sigmoid_focal_loss", [normal(2, 6), soft], {}
    yield "sigmoid_focal_loss", [normal(2, 6), soft], {"alpha": 0.25, "gamma": 0.5}
    for where in (flags(2, 4, 3), np.array([[1, 0, 1], [1, 1, 0]], bool)):
        masked = {"axis": 1, "where": where}
        yield "softmax_cross_entropy", [normal(2, 4, 3), simplex(2, 4, 3, axis=1)], masked
        yield (
            "softmax_cross_entropy_with_integer_labels",
            [normal(2, 4, 3), random.integers(0, 4, (2, 3))],
            masked,
        )
    yield "kl_divergence", [normal(3, 4), simplex(3, 4)], {}
    yield "kl_divergence", [normal(3, 4), simplex(3, 4, axis=0)], {"axis": 0, "where": flags(4)}
    yield "smooth_labels", [simplex(3, 4), 0.25], {}
    yield "smooth_labels", [simplex(3, 4), 0.25], {"axis": 0, "where": flags(3, 4)}
    yield (
        "cosine_distance",
        [normal(4, 6, size=1), normal(4, 1)],
        {"epsilon": 3.0, "axis": 0, "where": flags(4, 6)},
    )
    uneven = {"class_weights": np.array([1, 2, 0.5]), "smooth": 0.25, "alpha": 0.75, "beta": 0.125}
    yield "dice_loss", [normal(2, 4, 3), simplex(2, 4, 3)], {**uneven, "reduction": "sum"}
    yield "dice_loss", [normal(2, 4, 3), simplex(2, 4, 3)], {"ignore_background": True, "reduction": "none"}
    yield "dice_loss", [simplex(2, 4, 3), simplex(2, 4, 3)], {"apply_softmax": False, "axis": (0, 1)}
    yield "dice_loss", [normal(2, 5, 1), 1.0 * flags(2, 5, 1)], {"ignore_background": True}
    yield (
        "triplet_margin_loss",
        [normal(3, 5) for _ in range(3)],
        {"axis": 0, "norm_degree": 4, "margin": 2.0, "eps": 0.5},
    )
    yield "ntxent", [normal(4, 3), np.array([0, 0, 1, 1])], {"temperature": 0.5}
    yield "ctc_loss", sequences(2), {"blank_id": 4, "log_epsilon": -5.0}
    image = np.arange(12.0).reshape(2, 2, 3) / 4 - 1
    yield "dice_loss", [image, 1.0 * (image > 0.5)[..., None]], {}
    yield "dice_loss", [image[..., None], 1.0 * (image > 0.5)], {"reduction": "none"}


def record_loss(name, arguments, options):
    def value(*given):
        result = getattr(optax.losses, name)(*given, **options)
        where = options.get("where")
        if name == "smooth_labels" and where is not None:
            return result * where
        if name == "cosine_distance" and where is not None:
            return result * where.any(options["axis"])
        if name.endswith("integer_labels") and np.shape(where) == given[0].shape:
            axis = options["axis"]
            return result * np.take_along_axis(where, np.expand_dims(given[1], axis), axis).squeeze(axis)
        return result

    def gradient(number):
        # Without apply_softmax, optax checks its input in Python, which a trace passes only in forward mode.
        return jax.jacfwd(lambda *given: value(*given).sum(), number)(*arguments)

    by = {"smooth_labels": 0, "triplet_margin_loss": 3}.get(name, 1)
    results = [value(*arguments), *map(gradient, range(by))]
    assert all(np.isfinite(each).all() for each in results), name
    return {"function": name, "arguments": arguments, "options": options, "results": results}


def record_trees():
    stacked = {"a": normal(5, 2, 3, size=0.5), "b": normal(5, size=1), "c": normal(5, 4, size=0.25)}
    other = jax.tree.map(lambda leaf: np.abs(normal(*leaf.shape)) + 0.5, stacked)
    private = optax.contrib.dpsgd(0.5, 1.5, 0.0, 0, momentum=0.5, nesterov=True)
    state = private.init(jax.tree.map(lambda leaf: leaf[0], stacked))
    watcher = optax.monitor(
        {"norm": optax.measure_with_ema(optax.tree.norm, 0.75), "trace": optax.trace(0.5)}
    )
    return {
        "stacked": stacked,
        "other": other,
        "global_clip": optax.per_example_global_norm_clip(stacked, 1.5),
        "uniform_layer_clip": optax.per_example_layer_norm_clip(stacked, 1.5),
        "scaled_layer_clip": optax.per_example_layer_norm_clip(stacked, 1.5, uniform=False),
        "second_dpsgd_update": private.update(other, private.update(stacked, state)[1])[0],
        "second_measurements": watcher.update(other, watcher.update(stacked, watcher.init(other))[1])[
            1
        ].measurements,
        **{name: getattr(optax.tree, name)(stacked, other) for name in ("mul", "div")},
        **{name: getattr(optax.tree, name)(stacked) for name in ("sum", "max", "min", "size")},
    }


def main():
    def text(value):
        return json.dumps(value, default=lambda array: (array * 1).tolist())

    cases = ",\n".join(text(record_loss(*case)) for case in losses())
    source = f"optax {optax.__version__}, jax {jax.__version__}"
    content = f'{{"source": "{source}",\n"trees": {text(record_trees())},\n"losses": [\n{cases}\n]}}\n'
    Path(__file__).with_name("functions.json").write_text(content)


if __name__ == "__main__":
    main()
