"""Writes matrix_formulas.json: the options that matrix.json does not reach, from the formulas."""

import itertools
import json
from pathlib import Path

import numpy as np

STEPS = 7
RATE = 0.05


def gram(x, axis):
    rows = np.moveaxis(x, axis, 0).reshape(x.shape[axis], -1)
    return rows @ rows.T


def times(x, matrices):
    for axis, matrix in matrices.items():
        x = np.moveaxis(np.tensordot(matrix, x, (1, axis)), 0, axis)
    return x


def soap(p, grads, b1=0.95, b2=0.95, weight_decay=0.01, max_precond_dim=10000, **options):
    axes = [i for i, n in enumerate(p.shape) if n <= max_precond_dim]
    if p.ndim == 1 and not options.get("precondition_1d"):
        axes = []
    factors = {i: (1 - b2) * gram(grads[0], i) for i in axes}
    bases = {i: np.linalg.eigh(factors[i])[1][:, ::-1] for i in axes}
    mu = nu = np.zeros_like(p)
    for k, g in enumerate(grads[1:], 1):
        rotated = times(g, {i: q.T for i, q in bases.items()})
        mu = b1 * mu + (1 - b1) * rotated
        nu = b2 * nu + (1 - b2) * rotated**2
        d = times(mu / (np.sqrt(nu) + options.get("eps", 1e-8)), bases)
        if options.get("correct_bias", True):
            d = d * np.sqrt(1 - b2**k) / (1 - b1**k)
        p = (p - RATE * d) * (1 - RATE * weight_decay)
        factors = {i: b2 * factors[i] + (1 - b2) * gram(g, i) for i in axes}
        if k % options["precondition_frequency"] == 0:
            mu = times(mu, bases)
            for i in axes:
                order = np.argsort(-np.diag(bases[i].T @ factors[i] @ bases[i]), kind="stable")
                nu = np.take(nu, order, i)
                bases[i] = np.linalg.qr(factors[i] @ bases[i][:, order])[0]
            mu = times(mu, {i: q.T for i, q in bases.items()})
    return p


def merged(shape, side):
    extents, axis = [n for n in shape if n != 1] or [1], 0
    while len(extents) > 2 and axis + 1 < len(extents):
        if extents[axis] * extents[axis + 1] <= side:
            extents[axis : axis + 2] = [extents[axis] * extents[axis + 1]]
        else:
            axis += 1
    return extents


def shampoo_block(grads, matrix_eps, graft, precondition_frequency, start_preconditioning_step):
    """The sum of one block's updates."""
    b1, b2, rank = 0.9, 0.999, grads[0].ndim
    factors, roots, mu, nu, total = dict.fromkeys(range(rank), 0), {}, 0, 0, 0
    for t, g in enumerate(grads, 1):
        for i in range(rank):
            factors[i] = b2 * factors[i] + (1 - b2) * gram(g, i)
            start = start_preconditioning_step
            if t == start or (t > start and t % precondition_frequency == 0):
                w, v = np.linalg.eigh(factors[i] / (1 - b2**t))
                roots[i] = v * (w - min(0, w.min()) + matrix_eps) ** (-0.5 / rank) @ v.T
        mu, nu = b1 * mu + (1 - b1) * g, b2 * nu + (1 - b2) * g**2
        m = mu / (1 - b1**t)
        a = m / (np.sqrt(nu / (1 - b2**t)) + 1e-8) if graft == "adam" else m
        d = times(m, roots)
        if graft != "none":
            d = d * np.linalg.norm(a) / np.linalg.norm(d)
        total = total + (d if roots else a)
    return total


def shampoo(p, grads, block_size, **options):
    shape = merged(p.shape, block_size)
    result = p.reshape(shape).copy()
    for corner in itertools.product(*(range(0, n, block_size) for n in shape)):
        block = tuple(slice(start, start + block_size) for start in corner)
        result[block] -= RATE * shampoo_block([g.reshape(shape)[block] for g in grads], **options)
    return result.reshape(p.shape)


def normuon(p, grads, beta2, nesterov, muon_weight_dimension_numbers):
    inputs, outputs = (muon_weight_dimension_numbers[key] for key in ("reduction_axis", "output_axis"))
    order = [i for i in range(p.ndim) if i not in inputs + outputs] + inputs + outputs
    fan_in, fan_out = (int(np.prod([p.shape[i] for i in axes])) for axes in (inputs, outputs))
    mu = nu = 0
    for g in grads:
        mu = 0.95 * mu + 0.05 * g
        turned = (0.95 * mu + 0.05 * g if nesterov else mu).transpose(order)
        x = turned.reshape(-1, fan_in, fan_out)
        left, values, right = np.linalg.svd(x, full_matrices=False)
        values = values / (np.linalg.norm(values, axis=1, keepdims=True) + 1e-7)
        for _ in range(5):
            values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
        o = left * values[:, None] @ right
        nu = beta2 * nu + (1 - beta2) * (o**2).mean(1, keepdims=True)
        y = o / (np.sqrt(nu) + 1e-10)
        o_norm, y_norm = (np.linalg.norm(each, axis=(1, 2), keepdims=True) for each in (o, y))
        u = y * o_norm / (y_norm + 1e-10) * np.sqrt(max(1, fan_out / fan_in))
        p = p - RATE * u.reshape(turned.shape).transpose(np.argsort(order))
    return p


def galore(p, grads, rank, update_proj_gap):
    if p.shape[0] < p.shape[1]:
        return galore(p.T, [g.T for g in grads], rank, update_proj_gap).T
    mu, nu, basis = 0, 0, None
    for t, g in enumerate(grads, 1):
        if (t - 1) % update_proj_gap == 0:
            fresh = np.linalg.svd(g)[0][:, :rank]
            basis = fresh if basis is None else fresh * np.sign((fresh * basis).sum(0))
        mu, nu = 0.9 * mu + 0.1 * basis.T @ g, 0.999 * nu + 0.001 * (basis.T @ g) ** 2
        p = p - RATE * basis @ (mu / (1 - 0.9**t) / (np.sqrt(nu / (1 - 0.999**t)) + 1e-8))
    return p


def numbers(inputs, outputs):
    return {"muon_weight_dimension_numbers": {"reduction_axis": inputs, "output_axis": outputs}}


def blocks(side, graft, start):
    timing = {"precondition_frequency": 2, "start_preconditioning_step": start}
    return {"block_size": side, "matrix_eps": 0.01, "graft": graft, **timing}


CASES = [
    (soap, [(2,), (3, 2, 4, 2), (1, 2), ()], {"precondition_frequency": 1, "precondition_1d": True}),
    (soap, [(3, 7, 2), (9, 8)], {"precondition_frequency": 2, "max_precond_dim": 3, "correct_bias": False}),
    (shampoo, [(7, 5), (3, 2, 4), (1, 4, 1), ()], blocks(3, "sgd", 1)),
    (shampoo, [(2, 2, 3, 5), (5, 2, 2, 3)], blocks(4, "adam", 3)),
    (shampoo, [(3, 3), (2, 3, 2)], blocks(1, "none", 4)),
    (normuon, [(2, 3, 5), (2, 5, 3)], {"beta2": 0.5, "nesterov": False, **numbers([2], [1])}),
    (normuon, [(2, 3, 2, 4)], {"beta2": 0.9, "nesterov": True, **numbers([0, 2], [1])}),
    (galore, [(5, 3), (3, 6), (4, 4)], {"rank": 2, "update_proj_gap": 2}),
]


def main():
    random = np.random.default_rng(0)
    cases = []
    for number, (function, shapes, options) in enumerate(CASES):
        params, *grads = (
            {f"leaf{i}": random.normal(size=shape).round(3) for i, shape in enumerate(shapes)}
            for _ in range(STEPS + 1)
        )
        final = {
            key: function(np.array(p), [np.array(g[key]) for g in grads], **options)
            for key, p in params.items()
        }
        recipe = {function.__name__: {"learning_rate": RATE, **options}}
        name = f"{function.__name__}_{number}"
        cases.append(
            {"name": name, "recipe": recipe, "params": params, "grads": grads, "final": final, "atol": 1e-8}
        )
    text = json.dumps(
        {"source": f"record_matrix.py with NumPy {np.__version__}", "cases": cases},
        default=lambda x: x.tolist(),
    )
    Path(__file__).with_name("matrix_formulas.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
