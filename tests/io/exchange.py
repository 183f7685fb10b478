"""Passes files both ways between optx and Python's safetensors. Its argument is the `optx` command.

`optx remap` reads a whole file and writes it again, so it stands in for load_tree and save_tree.
"""

import json
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

OPTX = str(Path(sys.argv[1]).resolve())
FIXTURE = Path(__file__).with_name("format-1.safetensors")
FLOATS = ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]
INTEGERS = ["int64", "int32", "int16", "int8", "uint64", "uint32", "uint16", "uint8", "bool"]


def optx(folder, *arguments):
    return subprocess.run(
        [OPTX, *arguments], cwd=folder, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def metadata_of(path):
    with safe_open(path, "pt") as file:
        return file.metadata()


def raw(tensors):
    return {
        name: (value.dtype, value.shape, value.reshape(-1).view(torch.uint8).tolist())
        for name, value in tensors.items()
    }


def check_python_files_pass_through(folder):
    tensors = {
        f"layer.{name}": torch.arange(6).reshape(2, 3).to(getattr(torch, name)) for name in FLOATS + INTEGERS
    }
    tensors |= {
        "größe/0": torch.tensor(float("nan")),
        "empty": torch.zeros(0, 3),
        "embedding": torch.tensor([[3.0], [4.0]], dtype=torch.bfloat16),
    }
    metadata = {"format": "pt", "note": 'a "重み"\n'}
    save_file(tensors, folder / "single", metadata)
    shards = {name: f"shard-{i % 2}" for i, name in enumerate(tensors)}
    for shard in set(shards.values()):
        save_file(
            {name: tensors[name] for name in tensors if shards[name] == shard}, folder / shard, metadata
        )
    (folder / "index.json").write_text(json.dumps({"weight_map": shards}))
    (folder / "old.txt").write_text("a\nb\n")
    (folder / "new.txt").write_text("b\nx\na\n")

    expected = tensors | {"embedding": torch.tensor([[4.0], [0.0], [3.0]], dtype=torch.bfloat16)}
    for old in ["single", "index.json"]:
        assert "embedding bf16 [2, 1] 5 0" in " ".join(optx(folder, "inspect", old).split())
        optx(
            folder,
            "remap",
            old,
            "new",
            "--tensor=embedding",
            "--old-row-vocab=old.txt",
            "--new-row-vocab=new.txt",
        )
        assert raw(load_file(folder / "new")) == raw(expected)
        assert metadata_of(folder / "new") == metadata


def check_python_reads_a_checkpoint(folder):
    tensors = load_file(FIXTURE)
    assert tensors["params/dense/1/größe"].tolist() == [[1, 2, 3], [4, 5, 6]]
    assert tensors["state/0/count"].item() == 2**53 + 1
    assert metadata_of(FIXTURE)["epoch"] == "3"
    save_file(tensors, folder / "rewritten", metadata_of(FIXTURE))
    assert "checksums: ok" in optx(folder, "inspect", "rewritten")


def check_the_manuals_example(folder):
    example = runpy.run_path(str(Path(__file__).parents[2] / "docs/examples/weights.py"))
    save_file({"head/kernel": torch.tensor([[3.0], [4.0]])}, folder / "whole")
    example["halve_weights"](str(folder / "whole"), str(folder / "halved"))
    assert "head/kernel f32 [2, 1] 2.5 0" in " ".join(optx(folder, "inspect", "halved").split())


with tempfile.TemporaryDirectory() as scratch:
    check_python_files_pass_through(Path(scratch))
    check_python_reads_a_checkpoint(Path(scratch))
    check_the_manuals_example(Path(scratch))
print("safetensors: files pass both ways")
