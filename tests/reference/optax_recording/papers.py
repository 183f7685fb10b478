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


def scale_by_acprop(b1=0.9, b2=0.999, eps=1e-16, eps_root=1e-16):
    """optax's formula, but each value's own first gradient is divided by 1, and not only the first step's."""

    def step(t, g, mu, nu, has_had_gradient):
        root = jnp.where(has_had_gradient, jnp.sqrt(nu / (1 - b2 ** max(t - 1, 1))), 1)
        nu = b2 * nu + (1 - b2) * (g - mu) ** 2 + eps_root
        return g / (root + eps), (b1 * mu + (1 - b1) * g, nu, has_had_gradient | (g != 0))

    return _element_rule(lambda p: (jnp.zeros_like(p), jnp.zeros_like(p), jnp.zeros(p.shape, bool)), step)


def acprop(learning_rate, weight_decay=0.0, mask=None, **options):
    return optax.chain(
        scale_by_acprop(**options),
        optax.add_decayed_weights(weight_decay, mask),
        optax.scale_by_learning_rate(learning_rate),
    )


def adadelta(learning_rate=None, **options):
    """Zeiler 2012 has no rate, and goes downhill."""
    return optax.adadelta(1.0 if learning_rate is None else learning_rate, **options)


def adafactor(learning_rate=None, **options):
    """Shazeer and Stern 2018 propose the relative step size min(0.01, 1 / sqrt(t))."""

    def relative_step(count):
        return jnp.minimum(0.01, (count + 1.0) ** -0.5)

    return optax.adafactor(relative_step if learning_rate is None else learning_rate, **options)


def with_proximal_decay(factory, default_rate):
    """Schaipp et al. 2023 divide the whole new point by 1 + rate * decay, and optax only the old one."""

    def make(learning_rate=default_rate, weight_decay=0.0, **options):
        tx = factory(learning_rate, weight_decay=weight_decay, **options)

        def update(grads, state, params, **extra):
            rate = learning_rate(state.count) if callable(learning_rate) else learning_rate
            shrink = 1 + rate * weight_decay
            updates, state = tx.update(grads, state, params, **extra)
            steps = jax.tree.map(lambda u, p: u + p * (1 - 1 / shrink), updates, params)
            return jax.tree.map(lambda s, p: s / shrink + p * (1 / shrink - 1), steps, params), state

        return optax.GradientTransformationExtraArgs(tx.init, update)

    return make


_optax_schedule_free = optax.contrib.schedule_free


def schedule_free(base_optimizer, learning_rate, **options):
    """Defazio et al. 2024 weigh a step by the rate that it used, and optax by the next step's."""
    own_rate = (lambda count: learning_rate(count - 1)) if callable(learning_rate) else learning_rate
    return _optax_schedule_free(base_optimizer, own_rate, **options)


# schedule_free_sgd and schedule_free_adamw look it up there.
optax.contrib._schedule_free.schedule_free = schedule_free
