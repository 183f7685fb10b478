"""Records SciPy's L-BFGS-B, with its defaults, on tests/minimize/problems.hpp. It needs g++."""

import ctypes
import json
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import scipy
from scipy.optimize import minimize

HERE = Path(__file__).resolve().parent
BRIDGE = """
#include "problems.hpp"
static const auto all = optx::test::standard_problems();
extern "C" int count() { return all.size(); }
extern "C" const char* name(int i) { return all[i].name.c_str(); }
extern "C" double published(int i) { return all[i].minimum; }
extern "C" int start(int i, double* x) { return std::copy(all[i].start.begin(), all[i].start.end(), x) - x; }
extern "C" double evaluate(int i, const double* x, double* grad) { return all[i](x, grad); }
"""


def load_problems(folder):
    library = Path(folder, "problems.so")
    command = ["g++", "-std=c++20", "-shared", "-fPIC", "-I", HERE.parent / "minimize", "-o", library]
    subprocess.run([*command, "-x", "c++", "-"], input=BRIDGE, text=True, check=True)
    problems = ctypes.CDLL(str(library))
    problems.name.restype = ctypes.c_char_p
    problems.evaluate.restype = problems.published.restype = ctypes.c_double
    return problems


def record(problems, number):
    def objective(x):
        grad = np.zeros_like(x)
        return problems.evaluate(number, x.ctypes, grad.ctypes), grad

    def solve(x, bounds=None, **options):
        return minimize(objective, x, jac=True, method="L-BFGS-B", bounds=bounds, options=options)

    def closely(x, bounds=None):
        return solve(solve(x, bounds, ftol=0, gtol=1e-12).x, bounds, ftol=0, gtol=1e-12)

    start = np.zeros(100)
    start = start[: problems.start(number, start.ctypes)]
    name, free = problems.name(number).decode(), closely(start)
    if not np.isclose(free.fun, problems.published(number), 1e-5, 1e-9):
        print(f"{name}: SciPy ends at {free.fun}, and the published minimum is {problems.published(number)}")

    # Every other value is stopped nine tenths of the way to the free minimum.
    wall = [float(f"{each:.6g}") for each in start + 0.9 * (free.x - start)]
    bounds = [
        (None, None) if i % 2 else (None, wall[i]) if free.x[i] > start[i] else (wall[i], None)
        for i in range(len(start))
    ]
    for limits, least in ((None, problems.published(number)), (bounds, closely(start, bounds).fun)):
        result = solve(start, limits)
        yield {
            "name": name,
            "bounds": limits,
            "minimum": least,
            "value": result.fun,
            "evaluations": result.nfev,
        }


def main():
    with TemporaryDirectory() as folder:
        problems = load_problems(folder)
        cases = [json.dumps(case) for number in range(problems.count()) for case in record(problems, number)]
    text = f'{{"source": "SciPy {scipy.__version__}", "cases": [\n' + ",\n".join(cases) + "\n]}\n"
    (HERE / "minimize.json").write_text(text)


if __name__ == "__main__":
    main()
