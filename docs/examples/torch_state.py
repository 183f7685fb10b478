"""PyTorch's side of optx's save_torch_state and load_torch_state."""

from safetensors.torch import load_file, save_file
from torch.nn import Module
from torch.optim import Optimizer


def save_state(path: str, model: Module, optimizer: Optimizer) -> None:
    states = {name: optimizer.state.get(param, {}) for name, param in model.named_parameters()}
    tensors = {f"{name}.{key}": value for name, state in states.items() for key, value in state.items()}
    save_file({name: value.contiguous() for name, value in tensors.items() if value is not None}, path)


def load_state(path: str, model: Module, optimizer: Optimizer) -> None:
    for full_name, value in load_file(path).items():
        name, key = full_name.rsplit(".", 1)
        optimizer.state[model.get_parameter(name)][key] = value
    optimizer.load_state_dict(optimizer.state_dict())  # Moves it to the parameters' devices and types.
