"""Records real optax's updates into optax.json and optax.f32; README.md describes both."""

import collections
import inspect
import itertools
import json
import sys
from pathlib import Path

import jax
import numpy as np
import optax
from optax_recording import inputs
from optax_recording.cases import SUBJECTS, UNRECORDED_OPTIONS
from optax_recording.functions import record_functions, record_rosenbrock
from optax_recording.nestings import nesting
from optax_recording.recipes import build_whole, optax_function

F32_TOLERANCE = 1e-4
NESTINGS = 50
GRADIENTS = {"gradients": inputs.GRADIENTS, "gradients_with_nans": inputs.GRADIENTS_WITH_NANS}


def run(recipe, source, dtype):
    """Yields each step's flat updates, with the state and parameters after it."""
    jax.config.update("jax_enable_x64", dtype == np.float64)
    tx = build_whole(recipe)
    params = inputs.to_tree(inputs.PARAMS, dtype)
    state = tx.init(params)
    for step in range(inputs.STEPS):
        if source == "rosenbrock":
            value, grads = jax.value_and_grad(inputs.rosenbrock)(params)
            extra = {"value": value, "grad": grads, "value_fn": inputs.rosenbrock}
        else:
            grads, extra = inputs.to_tree(GRADIENTS[source][step], dtype), {"value": inputs.VALUES[step]}
            extra["hessian_diagonal"] = jax.tree.map(lambda g: g * g - 0.0625, grads)
        updates, state = tx.update(grads, state, params, **extra)
        params = jax.tree.map(lambda p, u: p + u, params, updates)
        yield inputs.to_flat(updates), state, params


class Recording:
    """A recipe's f64 updates, and how far optax's own f32 is from them."""

    def __init__(self, recipe, source):
        self.recipe, self.source = recipe, source
        updates, states, params = zip(*run(recipe, source, np.float64), strict=True)
        self.updates = np.array(updates)
        self.eval_params = None
        if isinstance(states[-1], optax.contrib.ScheduleFreeState):
            self.eval_params = inputs.to_flat(optax.contrib.schedule_free_eval_params(states[-1], params[-1]))
        largest = np.maximum.reduceat(np.abs(self.updates).max(axis=0), inputs.STARTS)
        self.unit = np.repeat(np.maximum(largest, 1e-200), inputs.SIZES)
        self.f32_distance = np.max(list(self.distances(recipe, np.float32)))

    def distances(self, recipe, dtype):
        """Step by step, how far another run is from this one, in units of each leaf's largest update."""
        for expected, (updates, _, _) in zip(self.updates, run(recipe, self.source, dtype), strict=True):
            yield np.max(np.abs(updates - expected) / self.unit)

    def tells_apart(self, recipe):
        tolerance = 2 * self.f32_distance if self.f32_distance > F32_TOLERANCE else F32_TOLERANCE
        return not all(distance < 10 * tolerance for distance in self.distances(recipe, np.float64))

    def entry(self, name, store):
        entry = {"name": name, "recipe": self.recipe, "inputs": self.source, "updates": store(self.updates)}
        if self.f32_distance > F32_TOLERANCE:
            entry["f32_distance"] = float(f"{self.f32_distance:.3g}")
        if self.eval_params is not None:
            entry["eval_params"] = store(self.eval_params)
        return entry


def record_subjects(subjects, store, faults):
    counts = collections.Counter()
    for subject in subjects:
        for options in [{}, *subject.changes]:
            name = f"{subject.name}/{'changed' if options else 'defaults'}"
            counts[name] += 1
            name += f"_{counts[name]}" if counts[name] > 1 else ""
            recording = Recording(subject.recipe(options), subject.inputs)
            print(f"{name}: f32 is {recording.f32_distance:.1e} away", flush=True)
            if not np.isfinite(recording.f32_distance):
                faults.append(f"{name}: the updates are not finite")
            for option in options:
                others = {key: value for key, value in options.items() if key != option}
                if not recording.tells_apart(subject.recipe(others)):
                    faults.append(f"{name}: {option} moves the result by less than ten tolerances")
            yield recording.entry(name, store)


def record_nestings(store):
    # A composition that divides rounding noise by its own size has no right answer to hold optx to.
    recordings = ((seed, Recording(nesting(seed), "gradients")) for seed in itertools.count())
    stable = (
        (seed, recording) for seed, recording in recordings if recording.f32_distance < 10 * F32_TOLERANCE
    )
    return [
        recording.entry(f"nesting/{seed}", store) for seed, recording in itertools.islice(stable, NESTINGS)
    ]


def options_never_changed():
    covered = collections.defaultdict(set)
    for subject in SUBJECTS:
        if isinstance(subject.given, dict):
            covered[subject.name].update(subject.given, *subject.changes, UNRECORDED_OPTIONS)
    return [
        f"{name}: no case changes {option}"
        for name, options in covered.items()
        for option, parameter in inspect.signature(optax_function(name)).parameters.items()
        if parameter.default is not parameter.empty and option not in options and "dtype" not in option
    ]


def format_index(index):
    """JSON with one case a line, so that a diff shows which cases changed."""

    def format_value(value):
        if isinstance(value, list) and isinstance(value[0], dict):
            return "[\n" + ",\n".join(map(json.dumps, value)) + "\n]"
        return json.dumps(value)

    return "{\n" + ",\n".join(f'"{key}": {format_value(value)}' for key, value in index.items()) + "\n}\n"


def main():
    data = bytearray()

    def store(values):
        offset = len(data) // 4
        data.extend(np.asarray(values, "<f4").tobytes())
        return offset

    faults = options_never_changed()
    index = {
        "source": f"optax {optax.__version__}, jax {jax.__version__}",
        "steps": inputs.STEPS,
        "leaves": [{"path": path, "shape": shape} for path, shape, _ in inputs.LEAVES],
        "params": store(inputs.PARAMS),
        **{name: store(values) for name, values in GRADIENTS.items()},
        "values": inputs.VALUES,
    }
    # On trees this small, compiling each case would take far longer than interpreting it.
    with jax.disable_jit():
        index["cases"] = [*record_subjects(SUBJECTS, store, faults), *record_nestings(store)]
        jax.config.update("jax_enable_x64", True)
        index["functions"] = record_functions(store)
    index["lbfgs_rosenbrock"] = record_rosenbrock()
    if faults:
        sys.exit("\n".join(faults))
    Path(__file__).with_name("optax.json").write_text(format_index(index))
    Path(__file__).with_name("optax.f32").write_bytes(data)


if __name__ == "__main__":
    main()
