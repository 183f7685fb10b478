"""The parts of record_optax.py."""
