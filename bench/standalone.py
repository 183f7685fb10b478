"""Benchmarks that are programs of their own: each NAME_benchmark prints its rows, as standalone.hpp does."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

SUFFIX = "_benchmark"


@dataclass(frozen=True)
class Row:
    task: str
    measure: str
    value: float
    target: str
    """Empty, or such as "at most 1.5" or "at least 2"."""

    @property
    def missed(self) -> bool:
        if not self.target:
            return False
        bound = float(self.target.split()[-1])
        return not (self.value <= bound if self.target.startswith("at most") else self.value >= bound)


def standalone_programs(folder: Path) -> dict[str, Path]:
    return {path.name.removesuffix(SUFFIX): path for path in sorted(folder.glob(f"*{SUFFIX}"))}


def run_standalone(program: Path, quick: bool) -> list[Row]:
    """Runs it in its own folder, where it may keep scratch files."""
    print(program.name, file=sys.stderr)
    command = [str(program.resolve()), *(["--quick"] if quick else [])]
    done = subprocess.run(command, cwd=program.parent, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(f"bench: {program.name} failed with status {done.returncode}")
    cells = (line.split("\t") for line in done.stdout.splitlines())
    return [Row(task, measure, float(value), target) for task, measure, value, target in cells]
