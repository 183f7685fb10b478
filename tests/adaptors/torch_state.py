"""torch_state.py PROGRAM: a run that goes from PyTorch to optx and back must end as one that stays."""

import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

sys.dont_write_bytecode = True
sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "docs" / "examples"))
from torch_state import load_state, save_state  # noqa: E402

STEPS = 6
optim = torch.optim
# Each optimizer, and the recipe that has its numbers.
CASES = [
    (lambda p: optim.Adam(p, 0.01), "adam: {learning_rate: 0.01}"),
    (lambda p: optim.AdamW(p, 0.01), "adamw: {learning_rate: 0.01, weight_decay: 0.01}"),
    (lambda p: optim.SGD(p, 0.01), "sgd: {learning_rate: 0.01}"),
    (lambda p: optim.SGD(p, 0.01, 0.9), "sgd: {learning_rate: 0.01, momentum: 0.9}"),
    (
        lambda p: optim.SGD(p, 0.01, 0.9, nesterov=True),
        "sgd: {learning_rate: 0.01, momentum: 0.9, nesterov: true}",
    ),
    (lambda p: optim.RMSprop(p, 0.01), "rmsprop: {learning_rate: 0.01, decay: 0.99, eps_in_sqrt: false}"),
    (
        lambda p: optim.RMSprop(p, 0.01, momentum=0.5, centered=True),
        "rmsprop: {learning_rate: 0.01, decay: 0.99, eps_in_sqrt: false, momentum: 0.5, centered: true}",
    ),
    (
        lambda p: optim.Adagrad(p, 0.01),
        "adagrad: {learning_rate: 0.01, initial_accumulator_value: 0, eps: 1e-20}",
    ),
]


def new_model():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Linear(4, 2))


def gradients(model, step):
    """One parameter starts in PyTorch, but late; one starts in optx; one when the run is back."""
    first_steps = {"0.bias": 3, "1.weight": STEPS + 2, "1.bias": 2 * STEPS + 1}
    torch.manual_seed(step)
    drawn = {name: torch.randn_like(param) for name, param in model.named_parameters()}
    return {name: grad for name, grad in drawn.items() if step >= first_steps.get(name, 0)}


def train(model, optimizer, steps):
    for step in steps:
        grads = gradients(model, step)
        for name, param in model.named_parameters():
            param.grad = grads.get(name)
        optimizer.step()


for make, recipe in CASES:
    stays, moves = new_model(), new_model()
    train(stays, make(stays.parameters()), range(3 * STEPS))
    optimizer = make(moves.parameters())
    train(moves, optimizer, range(STEPS))
    with tempfile.TemporaryDirectory() as folder:
        save_state(f"{folder}/state", moves, optimizer)
        save_file(moves.state_dict(), f"{folder}/params")
        for step in range(STEPS):
            save_file(gradients(moves, STEPS + step), f"{folder}/grads{step}")
        subprocess.run([sys.argv[1], folder, recipe, str(STEPS)], check=True)
        moves.load_state_dict(load_file(f"{folder}/params"))
        optimizer = make(moves.parameters())
        load_state(f"{folder}/state", moves, optimizer)
        train(moves, optimizer, range(2 * STEPS, 3 * STEPS))
    pairs = zip(stays.parameters(), moves.parameters(), strict=True)
    gap = torch.stack([(a - b).abs().max() for a, b in pairs]).max().item()
    print(f"{gap:.1e} {recipe}")
    assert gap < 1e-6
print(f"torch-state: {len(CASES)} runs changed sides twice with PyTorch {torch.__version__}")
