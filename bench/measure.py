"""Measures a case's time for every contestant, and its peak memory for optx."""

from dataclasses import dataclass
from statistics import median

from cases import STEPS, Case, MemoryCase
from contestants import BYTES, OPTX, PEERS, Contestant, Worker
from trees import SMALL_NETWORK

MEMORY_MARGIN = 1.05
# A period takes many seconds.
ROUNDS_OF_PERIODS = 3


@dataclass(frozen=True)
class Timing:
    case: Case
    # The median time of a step, for each contestant that ran.
    seconds: dict[str, float]

    @property
    def fastest_peer(self) -> str | None:
        return min(
            (name for name in PEERS if name in self.seconds), key=self.seconds.__getitem__, default=None
        )

    @property
    def speed_up(self) -> float | None:
        """optx's speed over that of the fastest peer."""
        return self._relative_to(*PEERS)

    @property
    def fraction_of_limit(self) -> float | None:
        return self._relative_to(BYTES)

    def _relative_to(self, *names: str) -> float | None:
        others = [self.seconds[name] for name in names if name in self.seconds]
        return min(others) / self.seconds[OPTX] if others and OPTX in self.seconds else None


@dataclass(frozen=True)
class Memory:
    """In bytes. `needed` is parameters, gradients and state."""

    case: Case
    needed: int
    allowed: float
    peak: int


def measure_time(case: Case, workers: list[Worker], rounds: int, round_seconds: float) -> Timing:
    entered = [worker for worker in workers if worker.name not in case.without and worker.load(case)]
    if STEPS[case.step].period > 1:
        rounds = min(rounds, ROUNDS_OF_PERIODS)
    seconds = median_seconds(entered, rounds, round_seconds)
    return Timing(case, {worker.name: each for worker, each in zip(entered, seconds, strict=True)})


def median_seconds(workers: list[Worker], rounds: int, round_seconds: float) -> list[float]:
    """The workers take turns, so that a drift in the machine's speed reaches them all alike."""
    counts = {worker: _steps_per_round(worker, round_seconds) for worker in workers}
    samples: dict[Worker, list[float]] = {worker: [] for worker in workers}
    for _ in range(rounds):
        for worker, count in counts.items():
            if count > 1:
                worker.seconds_per_step(1)  # Wakes the threads and refills the caches.
            samples[worker].append(worker.seconds_per_step(count))
    return [median(times) for times in samples.values()]


def _steps_per_round(worker: Worker, round_seconds: float) -> int:
    worker.seconds_per_step(1)  # The first step compiles and allocates.
    count = 1
    while (seconds := worker.seconds_per_step(count)) * count < round_seconds / 4:
        count *= 4
    return max(1, round(round_seconds / seconds))


def measure_memory(memory_case: MemoryCase, optx: Contestant, threads: int) -> Memory:
    """How far a fresh process grows beyond what its code and threads take on a small tree."""
    case = memory_case.case
    with Worker(optx) as worker:
        peaks = []
        for tree in (SMALL_NETWORK, case.tree):
            worker.load(Case(tree, case.step))
            worker.seconds_per_step(3)
            peaks.append(worker.peak_resident_bytes())

    copies = 2 + memory_case.state_trees
    baseline = peaks[0] - copies * sum(SMALL_NETWORK.leaf_bytes())
    needed = copies * sum(case.tree.leaf_bytes())
    scratch = memory_case.scratch_leaves * threads * max(case.tree.leaf_bytes())
    return Memory(case, needed, allowed=MEMORY_MARGIN * needed + scratch, peak=peaks[1] - baseline)
