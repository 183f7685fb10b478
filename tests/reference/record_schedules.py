"""Writes optax_schedules.json: optax's schedules in float64, on both sides of every boundary."""

import json
from pathlib import Path

import jax
import optax

jax.config.update("jax_enable_x64", True)

STEPS = [*range(26), 1000, 2**31 + 5]
SCALES = [[12, 0.1], [5, 2.0], [13, 0.5]]
RAMP = {"init_value": 0.1, "peak_value": 0.7, "warmup_steps": 4}
LINE = {"init_value": 0.9, "end_value": 0.2, "transition_steps": 10}
DECAY = {"transition_steps": 3, "decay_rate": 0.8}
CYCLE = {"transition_steps": 21, "peak_value": 0.5}
ARGUMENTS = {
    "constant_schedule": [{"value": 0.3}],
    "linear_schedule": [LINE, LINE | {"transition_begin": 3}, LINE | {"transition_steps": 0}],
    "polynomial_schedule": [LINE | {"power": 2}, LINE | {"power": 0.5, "transition_begin": -2}],
    "cosine_decay_schedule": [
        {"init_value": 0.5, "decay_steps": 10},
        {"init_value": 0.5, "decay_steps": 2**32, "alpha": 0.1, "exponent": 2},
    ],
    "exponential_decay": [
        DECAY | {"init_value": 0.5},
        DECAY | {"init_value": 0.5, "transition_begin": 4, "staircase": True, "end_value": 0.2},
        DECAY | {"init_value": 0.5, "decay_rate": 1.5, "end_value": 2},
        DECAY | {"init_value": 0.5, "decay_rate": 0},
    ],
    "piecewise_constant_schedule": [
        {"init_value": 0.5},
        {"init_value": 0.5, "boundaries_and_scales": SCALES},
    ],
    "piecewise_interpolate_schedule": [
        {"interpolate_type": kind, "init_value": 0.5, "boundaries_and_scales": SCALES}
        for kind in ("linear", "cosine")
    ],
    "linear_onecycle_schedule": [
        CYCLE,
        CYCLE | {"pct_start": 0.1, "pct_final": 0.6, "div_factor": 4, "final_div_factor": 8},
    ],
    "cosine_onecycle_schedule": [CYCLE, CYCLE | {"pct_start": 0.5, "div_factor": 4, "final_div_factor": 8}],
    "warmup_constant_schedule": [RAMP, RAMP | {"warmup_steps": 0}],
    "warmup_cosine_decay_schedule": [
        RAMP | {"decay_steps": 12},
        RAMP | {"decay_steps": 12, "warmup_steps": 0, "end_value": 0.05, "exponent": 1.5},
    ],
    "warmup_exponential_decay_schedule": [
        RAMP | DECAY,
        RAMP | DECAY | {"transition_begin": 2, "staircase": True, "end_value": 0.3},
    ],
    "sgdr_schedule": [
        {"cosine_kwargs": [RAMP | {"decay_steps": 9}, RAMP | {"decay_steps": 12, "end_value": 0.2}]}
    ],
    "join_schedules": [
        {
            "schedules": [
                {"linear_schedule": LINE},
                {"constant_schedule": {"value": 3}},
                {"linear_schedule": LINE},
            ],
            "boundaries": [5, 9],
        }
    ],
}


def build(recipe):
    [(name, arguments)] = recipe.items()
    readers = {"boundaries_and_scales": dict, "schedules": lambda recipes: [build(r) for r in recipes]}
    arguments = {key: readers[key](value) if key in readers else value for key, value in arguments.items()}
    if name == "warmup_constant_schedule" and arguments["warmup_steps"] == 0:
        return optax.constant_schedule(arguments["peak_value"])  # optax stays at init_value for ever.
    return getattr(optax.schedules, name)(**arguments)


def main():
    recipes = [{name: arguments} for name, cases in ARGUMENTS.items() for arguments in cases]
    cases = [{"schedule": r, "steps": STEPS, "values": [float(build(r)(t)) for t in STEPS]} for r in recipes]
    lines = ",\n  ".join(json.dumps(case) for case in cases)
    Path(__file__).with_name("optax_schedules.json").write_text(
        f'{{\n "source": "optax {optax.__version__}, by record_schedules.py",\n'
        f' "tolerance": {{"rtol": 1e-12, "atol": 1e-15}},\n "cases": [\n  {lines}\n ]\n}}\n'
    )


if __name__ == "__main__":
    main()
