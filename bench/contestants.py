"""The contestants, each in a worker process of its own.

A worker prints its version, then answers each line of its standard input with one line:

    load STEP SHAPE...    builds the step on leaves such as 64x3x7x7; answers "ready" or "none"
    time COUNT            makes COUNT steps; answers with the seconds that they took
"""

import os
import re
import signal
import subprocess
import sys
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Self

from cases import STEPS, Case

OPTX, BYTES = "optx", "bytes only"
OPTAX, PYTORCH, COMPILED, DEEPSPEED, LIBTORCH, TORCHAO, BITSANDBYTES, HEAVYBALL, PYTORCH_OPTIMIZER = PEERS = (
    "optax",
    "PyTorch",
    "torch.compile",
    "DeepSpeed",
    "libtorch",
    "torchao",
    "bitsandbytes",
    "HeavyBall",
    "pytorch_optimizer",
)
NAMES = (OPTX, *PEERS, BYTES)

# optx asks for huge pages and reuses its memory, so the peers get both. Without the second, optax spends
# much of a step on page faults.
PEER_ALLOCATOR = {
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_TRIM_THRESHOLD_": "68719476736",
}


@dataclass(frozen=True)
class Contestant:
    name: str
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)


def installed_contestants(programs: Path) -> dict[str, Contestant]:
    found = []
    for name, stem in [(OPTX, "optx"), (LIBTORCH, "libtorch"), (BYTES, "bytes")]:
        program = programs / f"{stem}_worker"
        if program.exists():
            found.append(Contestant(name, [str(program)], PEER_ALLOCATOR if name in PEERS else {}))
    for name in (OPTAX, PYTORCH, COMPILED, DEEPSPEED, TORCHAO, BITSANDBYTES, HEAVYBALL, PYTORCH_OPTIMIZER):
        if find_spec("torch" if name in (PYTORCH, COMPILED) else name.lower()):
            command = [sys.executable, str(Path(__file__).with_name("python_worker.py")), name]
            found.append(Contestant(name, command, PEER_ALLOCATOR | {"JAX_PLATFORMS": "cpu"}))
    return {contestant.name: contestant for contestant in found}


class Worker:
    """A contestant's process. It is suspended between requests, since idle thread pools spin."""

    def __init__(self, contestant: Contestant) -> None:
        self.name = contestant.name
        self._process = subprocess.Popen(
            contestant.command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | contestant.environment,
        )
        self._period = 1
        self.version = self._answer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()

    def load(self, case: Case) -> bool:
        """Returns whether the contestant has this step."""
        step = STEPS[case.step].passes if self.name == BYTES else case.step
        self._period = STEPS[case.step].period
        shapes = " ".join("x".join(map(str, shape)) for shape in case.tree.shapes)
        return self._ask(f"load {step} {shapes}") == "ready"

    def seconds_per_step(self, count: int) -> float:
        """`count` is in periods."""
        steps = count * self._period
        return float(self._ask(f"time {steps}")) / steps

    def peak_resident_bytes(self) -> int:
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0])

    def _ask(self, request: str) -> str:
        self._process.send_signal(signal.SIGCONT)
        print(request, file=self._process.stdin, flush=True)
        return self._answer()

    def _answer(self) -> str:
        assert self._process.stdout
        line: str = self._process.stdout.readline()
        if not line:
            raise SystemExit(f"bench: the {self.name} worker ended with status {self._process.wait()}")
        self._process.send_signal(signal.SIGSTOP)
        return line.strip()
