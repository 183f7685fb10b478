"""Python's side of optx's save_tree and load_tree."""

from safetensors.numpy import load_file, save_file


def halve_weights(source: str, target: str) -> None:
    weights = load_file(source)  # Keys are paths, such as "head/kernel".
    save_file({path: array / 2 for path, array in weights.items()}, target)
