"""Records SciPy's L-BFGS-B on tests/minimize/problems.hpp. It needs g++."""

import ctypes
import json
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import scipy
from scipy.optimize import least_squares, minimize

HERE = Path(__file__).resolve().parent
BRIDGE = """
#include "problems.hpp"
static const auto all = optx::test::standard_problems();
extern "C" int count() { return all.size(); }
extern "C" const char* name(int i) { return all[i].name.c_str(); }
extern "C" double published(int i) { return all[i].minimum; }
extern "C" int start(int i, double* x) { return std::copy(all[i].start.begin(), all[i].start.end(), x) - x; }
extern "C" double evaluate(int i, const double* x, double* grad) { return all[i](x, grad); }
extern "C" int residuals(int i, const double* x, double* out) {
  const optx::test::Problem::Point point(x, x + all[i].start.size());
  for (int k = 0; k < all[i].residuals; ++k) out[k] = all[i].residual(point, k + 1).real();
  return all[i].residuals;
}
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
        values.append(problems.evaluate(number, x.ctypes, grad.ctypes))
        return values[-1], grad

    def residuals(x):
        out = np.zeros(100)
        return out[: problems.residuals(number, x.ctypes, out.ctypes)]

    def least_from(x, bounds):
        """By Gauss-Newton, which goes on where L-BFGS-B stalls."""
        box = np.array(bounds or [(None, None)] * len(x), float).T
        box = np.where(np.isnan(box), [[-np.inf], [np.inf]], box)
        tolerances = dict.fromkeys(("ftol", "xtol", "gtol"), 1e-15)
        fit = least_squares(residuals, x, "3-point", box, "dogbox", x_scale="jac", **tolerances)
        return 2 * fit.cost if fit.cost > 1e-18 else 0.0

    def solve(x, bounds=None, **options):
        return minimize(objective, x, jac=True, method="L-BFGS-B", bounds=bounds, options=options)

    def closely(x, bounds=None):
        return solve(solve(x, bounds, ftol=0, gtol=1e-12).x, bounds, ftol=0, gtol=1e-12)

    values = []
    start = np.zeros(100)
    start = start[: problems.start(number, start.ctypes)]
    name, free = problems.name(number).decode(), closely(start)
    assert np.isclose(least_from(free.x, None), problems.published(number), 1e-5, 0), name

    # Every other value is stopped nine tenths of the way to the free minimum.
    wall = [float(f"{each:.6g}") for each in start + 0.9 * (free.x - start)]
    bounds = [
        (None, None) if i % 2 else (None, wall[i]) if free.x[i] > start[i] else (wall[i], None)
        for i in range(len(start))
    ]
    # Where SciPy stalls, its free minimum differs between machines, so bounds that are on record stay.
    recorded = json.loads((HERE / "minimize.json").read_text())["cases"]
    bounds = next((case["bounds"] for case in recorded if case["name"] == name and case["bounds"]), bounds)
    for limits in (None, bounds):
        least, usual = least_from(closely(start, limits).x, limits), solve(start, limits)
        values.clear()
        solve(start, limits, ftol=0, gtol=0)
        errors = (np.array(values) - least) / (least or 1)
        reached = [np.flatnonzero(errors <= 10.0**-digits) for digits in range(13 if least else 21)]
        yield {
            "name": name,
            "bounds": limits,
            "minimum": least,
            "value": usual.fun,
            "evaluations": [int(each[0]) + 1 if len(each) else 0 for each in reached],
        }


def main():
    with TemporaryDirectory() as folder:
        problems = load_problems(folder)
        cases = [json.dumps(case) for number in range(problems.count()) for case in record(problems, number)]
    text = f'{{"source": "SciPy {scipy.__version__}", "cases": [\n' + ",\n".join(cases) + "\n]}\n"
    (HERE / "minimize.json").write_text(text)


if __name__ == "__main__":
    main()
