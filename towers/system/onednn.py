"""Whether TensorFlow uses oneDNN's CPU kernels. This is decided here, and nowhere else.

The choice is made once, before TensorFlow loads, and holds for the whole process.
"""

import contextlib
import os
import sys
from pathlib import Path

_VARIABLE = "TF_ENABLE_ONEDNN_OPTS"
_FAST_FEATURES = {"bfloat16": {"avx512_bf16", "amx_bf16"}, "float16": {"avx512_fp16", "amx_fp16"}}


def speeds_up_training(shard_size: object, precision: object) -> bool:
    """Say whether oneDNN is the faster choice. The flags may still be unparsed text."""
    return str(shard_size) not in ("1", "2") or precision == "bfloat16"


def choose(setting: str = "auto", gains: bool = False) -> None:
    """Follow --onednn, unless the environment has decided or TensorFlow is already loaded."""
    if "tensorflow" not in sys.modules:
        is_wanted = gains if setting == "auto" else setting == "on"
        os.environ.setdefault(_VARIABLE, "1" if is_wanted else "0")


def turn_off_for_children() -> None:
    """For `towers run`: TensorFlow 1.15 had no oneDNN, and old programs often use single images."""
    os.environ.setdefault(_VARIABLE, "0")


def may_be_on() -> bool:
    """Say whether oneDNN can be in use. If the variable is unset, it depends on the processor."""
    return os.environ.get(_VARIABLE, "").lower() not in ("0", "false")


def setting_to_store(setting: str) -> str:
    """Return the --onednn under which a resume gets the same kernels, and so the same rounding."""
    if _VARIABLE not in os.environ:
        return setting
    return "on" if may_be_on() else "off"


def why_precision_is_slow(precision: str) -> str | None:
    """Say why this processor cannot train faster in `precision` than in float32, if that is so."""
    if precision == "float32":
        return None
    if not _processor_features() & _FAST_FEATURES[precision]:
        return "this processor has no instructions for it"
    return None if may_be_on() else f"oneDNN is turned off, by --onednn or {_VARIABLE}"


def _processor_features() -> set[str]:
    with contextlib.suppress(OSError):
        return set(Path("/proc/cpuinfo").read_text().split())
    return set()
