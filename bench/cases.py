"""What the benchmark measures, and how each peer builds it.

The C++ contestants build a step from its name, in optx_worker.cpp and libtorch_worker.cpp.
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from trees import (
    GPT2,
    MILLION_ROWS,
    RESNET50,
    SMALL_NETWORK,
    TEN_THOUSAND_LEAVES,
    THOUSAND_LEAVES,
    TRANSFORMER,
    Tree,
)

LEARNING_RATE = 1e-3
WEIGHT_DECAY = 1e-4
PARAMETER_LIMIT = 1.0
GRADIENT_LIMIT = 0.01
# A sparse step takes the next of this many batches of random rows, so that no cache still holds them.
SPARSE_BATCHES = 2048
SPARSE_ROWS = 1024
REFRESH_PERIOD = 10

TorchStep = Callable[[Any, list[Any]], Callable[[], object]]


@dataclass(frozen=True)
class Step:
    title: str
    # The passes of the bytes-only loop: "1r3w" reads one stream, and reads and writes three.
    passes: str = "none"
    # From the optax module to a transformation.
    optax: Callable[[Any], Any] | None = None
    # From the torch module and the parameters to a function that makes one step.
    pytorch: TorchStep | None = None
    # The same, to be passed through torch.compile, which does not take the fused kernels.
    to_compile: TorchStep | None = None
    deepspeed: TorchStep | None = None
    torchao: TorchStep | None = None
    bitsandbytes: TorchStep | None = None
    heavyball: TorchStep | None = None
    pytorch_optimizer: TorchStep | None = None
    # Steps are timed in multiples of this, for an optimizer that does more on some.
    period: int = 1


def _adamw(fused: bool) -> TorchStep:
    return lambda torch, params: (
        torch.optim.AdamW(params, LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=fused).step
    )


def _sgd(fused: bool) -> TorchStep:
    return lambda torch, params: torch.optim.SGD(params, LEARNING_RATE, momentum=0.9, fused=fused).step


def _deepspeed_adamw(_: Any, params: list[Any]) -> Any:
    from deepspeed.ops.adam import DeepSpeedCPUAdam

    return DeepSpeedCPUAdam(params, LEARNING_RATE, weight_decay=WEIGHT_DECAY).step


def _deepspeed_lion(_: Any, params: list[Any]) -> Any:
    from deepspeed.ops.lion import DeepSpeedCPULion

    return DeepSpeedCPULion(params, LEARNING_RATE, weight_decay=1e-3).step


def _adamw_8_bit(module: str) -> TorchStep:
    return lambda _, params: (
        import_module(module).AdamW8bit(params, LEARNING_RATE, weight_decay=WEIGHT_DECAY).step
    )


def _heavyball_soap(_: Any, params: list[Any]) -> Any:
    from heavyball import SOAP

    settings = {"precondition_frequency": REFRESH_PERIOD, "max_precond_dim": 10000, "merge_dims": False}
    optimizer = SOAP(params, LEARNING_RATE, (0.95, 0.95), **settings)
    optimizer.consume_grad = False
    return optimizer.step


def _soap(_: Any, params: list[Any]) -> Any:
    return import_module("pytorch_optimizer").SOAP(params, LEARNING_RATE).step


def _shampoo(_: Any, params: list[Any]) -> Any:
    """Its RMSProp graft is the nearest to Adam's, and its SVD is faster here than its Newton iteration."""
    return (
        import_module("pytorch_optimizer")
        .ScalableShampoo(
            params,
            LEARNING_RATE,
            start_preconditioning_step=REFRESH_PERIOD,
            preconditioning_compute_steps=REFRESH_PERIOD,
            block_size=1024,
            graft_type=3,
            nesterov=False,
            matrix_eps=1e-12,
            use_svd=True,
        )
        .step
    )


def _muon(title: str, with_pytorch: bool) -> Step:
    def pytorch(torch: Any, params: list[Any]) -> Any:
        return torch.optim.Muon(params, LEARNING_RATE, weight_decay=0).step

    ours = pytorch if with_pytorch else None
    return Step(title, "none", lambda optax: optax.contrib.muon(LEARNING_RATE), ours, ours)


def _clipped(make: TorchStep) -> TorchStep:
    def clipped(torch: Any, params: list[Any]) -> Callable[[], object]:
        step = make(torch, params)
        return lambda: (torch.nn.utils.clip_grad_norm_(params, 1.0, foreach=True), step())

    return clipped


STEPS = {
    "sgd": Step(
        "sgd with momentum",
        "1r2w",
        lambda optax: optax.sgd(LEARNING_RATE, momentum=0.9),
        _sgd(fused=True),
        _sgd(fused=False),
    ),
    "copy": Step("a copy of the parameters"),
    "adamw": Step(
        "adamw",
        "1r3w",
        lambda optax: optax.adamw(LEARNING_RATE),
        _adamw(fused=True),
        _adamw(fused=False),
        _deepspeed_adamw,
    ),
    "pure-adamw": Step("adamw by update and apply_updates", "1r3w", lambda optax: optax.adamw(LEARNING_RATE)),
    "clip-adamw": Step(
        "clip_by_global_norm + adamw",
        "1r0w,1r3w",
        lambda optax: optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(LEARNING_RATE)),
        _clipped(_adamw(fused=True)),
        _clipped(_adamw(fused=False)),
        _clipped(_deepspeed_adamw),
    ),
    "lion": Step("lion", "1r2w", lambda optax: optax.lion(LEARNING_RATE), deepspeed=_deepspeed_lion),
    "lamb": Step("lamb", "1r3w", lambda optax: optax.lamb(LEARNING_RATE)),
    "adafactor": Step(
        "adafactor",
        "1r1w",
        lambda optax: optax.adafactor(LEARNING_RATE),
        lambda torch, params: torch.optim.Adafactor(params, LEARNING_RATE).step,
    ),
    "five-stages": Step(
        "clip, scale_by_belief, add_decayed_weights, trace, scale",
        "1r4w",
        lambda optax: optax.chain(
            optax.clip(1.0),
            optax.scale_by_belief(),
            optax.add_decayed_weights(WEIGHT_DECAY),
            optax.trace(0.9),
            optax.scale(-LEARNING_RATE),
        ),
    ),
    "sparse-sgd": Step(
        "sgd on 1,024 rows", pytorch=lambda torch, params: torch.optim.SGD(params, LEARNING_RATE).step
    ),
    "sparse-adam": Step(
        "lazy_rows(adam) on 1,024 rows",
        pytorch=lambda torch, params: torch.optim.SparseAdam(params, LEARNING_RATE).step,
    ),
    "two-groups": Step("multi_transform of two adamw groups"),
    "recipe-lars": Step("lars"),
    "bf16-adamw": Step("adamw in bf16"),
    "8-bit-adamw": Step(
        "adamw with 8-bit state",
        torchao=_adamw_8_bit("torchao.optim"),
        bitsandbytes=_adamw_8_bit("bitsandbytes.optim"),
    ),
    "bf16-7-byte-adamw": Step("adamw in 7 bytes"),
    # PyTorch's Muon iterates in bf16, so each is also measured against optax's f32 alone.
    "muon": _muon("muon", with_pytorch=True),
    "muon-f32": _muon("muon, against f32", with_pytorch=False),
    "gram-muon": _muon("muon with gram", with_pytorch=True),
    "gram-muon-f32": _muon("muon with gram, against f32", with_pytorch=False),
    "recipe-soap": Step("soap", heavyball=_heavyball_soap, pytorch_optimizer=_soap, period=REFRESH_PERIOD),
    "recipe-shampoo": Step("shampoo", pytorch_optimizer=_shampoo, period=REFRESH_PERIOD),
}

# Each optimizer that needs no reduction, with its defaults, by the number of trees in its state.
_STATE_TREES = {
    0: "noisy_sgd sgd sign_sgd",
    1: "adagrad lion optimistic_gradient_descent rmsprop schedule_free_sgd signum",
    2: "acprop adabelief adadelta adam adamax adamaxw adamw adopt nadam nadamw radam rprop "
    "schedule_free_adamw simplified_ademamix yogi",
    3: "ademamix amsgrad optimistic_adam_v2",
    4: "adan",
}
ELEMENT_WISE = {
    f"recipe-{name}": Step(name, f"1r{1 + trees}w")
    for trees, names in _STATE_TREES.items()
    for name in names.split()
}
# These only read one tree of their state. Sophia's step is one between two Hessians.
ELEMENT_WISE |= {
    "recipe-cocob": Step("cocob", "2r5w"),
    "recipe-madgrad": Step("madgrad", "2r3w"),
    "sophia": Step("sophia", "2r2w"),
}
STEPS |= ELEMENT_WISE


@dataclass(frozen=True)
class Case:
    tree: Tree
    step: str
    # The speed-up over the fastest peer that optx aims for.
    target: float | None = None
    # The share of the limit that it aims for.
    share: float | None = None
    # Contestants that sit this case out.
    without: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        return f"{self.tree.name}: {STEPS[self.step].title}"


CASES = [
    Case(RESNET50, "sgd", target=1, share=0.95),
    Case(RESNET50, "adamw", target=1, share=0.95),
    Case(RESNET50, "clip-adamw", target=1, share=0.95),
    Case(RESNET50, "lion", target=1, share=0.95),
    Case(RESNET50, "five-stages", target=1, share=0.95),
    Case(RESNET50, "lamb", share=0.8),
    Case(RESNET50, "adafactor", share=0.5),
    Case(RESNET50, "pure-adamw", target=1),
    Case(GPT2, "adamw"),
    Case(GPT2, "8-bit-adamw", target=3),
    Case(SMALL_NETWORK, "adamw", target=4),
    # Compiling a step of this many leaves would dominate the run.
    Case(THOUSAND_LEAVES, "adamw", target=60, without=("torch.compile",)),
    Case(TEN_THOUSAND_LEAVES, "adamw", without=("optax", "torch.compile")),
    Case(MILLION_ROWS, "sparse-sgd", target=2),
    Case(MILLION_ROWS, "sparse-adam", target=4),
    Case(TRANSFORMER, "muon", target=1.7),
    Case(TRANSFORMER, "muon-f32", target=1.7),
    Case(TRANSFORMER, "gram-muon", target=2.3),
    Case(TRANSFORMER, "gram-muon-f32", target=2.3),
    Case(TRANSFORMER, "recipe-soap", target=1.3),
    Case(TRANSFORMER, "recipe-shampoo", target=1.3),
]


@dataclass(frozen=True)
class MemoryCase:
    case: Case
    # How many copies of the parameters the state holds.
    state_trees: int
    # How many copies of the largest leaf each thread may use as scratch.
    scratch_leaves: int = 0


MEMORY_CASES = [
    MemoryCase(Case(RESNET50, "adamw"), state_trees=2),
    MemoryCase(Case(RESNET50, "lamb"), state_trees=2, scratch_leaves=1),
    MemoryCase(Case(RESNET50, "five-stages"), state_trees=3),
    MemoryCase(Case(RESNET50, "recipe-lars"), state_trees=1, scratch_leaves=1),
    MemoryCase(Case(RESNET50, "adafactor"), state_trees=0, scratch_leaves=1),
]
