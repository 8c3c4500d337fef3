"""Whether TensorFlow uses oneDNN's CPU kernels. This is decided here, and nowhere else.

The choice is made once, before TensorFlow loads, and holds for the whole process. oneDNN speeds up
batches of images, and gains nothing on single ones.
"""

import os
import sys

_VARIABLE = "TF_ENABLE_ONEDNN_OPTS"


def choose(setting: str = "auto", has_batches: bool = False) -> None:
    """Follow --onednn, unless the environment has decided or TensorFlow is already loaded."""
    if "tensorflow" not in sys.modules:
        is_wanted = has_batches if setting == "auto" else setting == "on"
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
