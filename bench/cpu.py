"""The processor that the benchmark runs on."""

import platform
import re
from pathlib import Path

_FIELDS = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
_FLAGS = _FIELDS.get("flags", "").split()

# The values of OPTX_ISA that have targets and that this processor runs, widest first.
ISAS = [isa for isa, flag in [("avx512", "avx512bw"), ("avx2", "avx2")] if flag in _FLAGS] or ["baseline"]


def cpu_text() -> str:
    """A virtual machine's model name may be only a brand, so the family and model follow it."""
    details = [f"{name} {_FIELDS[name]}" for name in ("cpu family", "model") if name in _FIELDS]
    return f"{_FIELDS.get('model name', platform.machine())} ({', '.join([*details, ISAS[0]])})"
