"""The rules in which optax departs from their papers, written from the papers."""

import jax
import jax.numpy as jnp
import optax


def _element_rule(start, step):
    """`start(param)` gives a leaf's state, and `step(t, g, *state)` its update and next state."""

    def init(params):
        return 0, [start(param) for param in jax.tree.leaves(params)]

    def update(grads, state, params=None):
        leaves, structure = jax.tree.flatten(grads)
        t = state[0] + 1
        results = [step(t, g, *own) for g, own in zip(leaves, state[1], strict=True)]
        return structure.unflatten([u for u, _ in results]), (t, [own for _, own in results])

    return optax.GradientTransformation(init, update)


def scale_by_adan(b1=0.98, b2=0.92, b3=0.99, eps=1e-8, eps_root=0.0):
    """Algorithm 1 of Xie et al. 2022, whose betas are one minus these, with Adam's bias corrections."""

    def step(t, g, m, v, n, previous):
        change = g - previous if t > 1 else jnp.zeros_like(g)
        m = b1 * m + (1 - b1) * g
        v = b2 * v + (1 - b2) * change
        n = b3 * n + (1 - b3) * (g + b2 * change) ** 2
        direction = m / (1 - b1**t) + b2 * v / (1 - b2**t)
        return direction / (jnp.sqrt(n / (1 - b3**t) + eps_root) + eps), (m, v, n, g)

    return _element_rule(lambda param: (jnp.zeros_like(param),) * 4, step)


def adan(learning_rate, weight_decay=0.0, mask=None, eps_root=1e-8, **options):
    return optax.chain(
        scale_by_adan(eps_root=eps_root, **options),
        optax.add_decayed_weights(weight_decay, mask),
        optax.scale_by_learning_rate(learning_rate),
    )


def scale_by_rprop(learning_rate, eta_minus=0.5, eta_plus=1.2, min_step_size=1e-6, max_step_size=50.0):
    """Riedmiller and Braun 1993, without taking back a step: after a flip a value rests once."""

    def step(_, g, size, previous):
        agreement = jnp.sign(g) * jnp.sign(previous)
        changed = jnp.clip(size * jnp.where(agreement > 0, eta_plus, eta_minus), min_step_size, max_step_size)
        size = jnp.where(agreement == 0, size, changed)
        g = jnp.where(agreement < 0, 0, g)
        return size * jnp.sign(g), (size, g)

    return _element_rule(lambda param: (jnp.full_like(param, learning_rate), jnp.zeros_like(param)), step)


def rprop(learning_rate, **options):
    return optax.chain(scale_by_rprop(learning_rate, **options), optax.scale(-1))
