"""`weft run --gloo` has PyTorch call check(), so that a Python without weft-torch does not use Gloo in silence."""

import importlib.util
import sys


def check() -> None:
    if importlib.util.find_spec("weft_torch") is None:
        raise ImportError(
            f"`weft run --gloo` needs the package weft-torch, which {sys.executable} lacks; "
            "install it from Weft's source with: pip install --no-build-isolation ./compat/torch"
        )
