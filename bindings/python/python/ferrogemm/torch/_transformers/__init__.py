"""What knows the package `transformers`. Its modules import that package; this one does not, as that takes seconds."""

from __future__ import annotations

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from typing import Any

NAME = "ferrogemm"
"""The value of `attn_implementation`."""

# The module that holds the table of attention functions. Every model imports it.
_MODELING = "transformers.modeling_utils"


def unsupported_release() -> str | None:
    """Why the `transformers` that has been imported is not one whose masks and layers we know."""
    release = sys.modules["transformers"].__version__
    if (5, 17) <= tuple(map(int, release.split(".")[:2])) < (6, 0):
        return None
    return f"it needs transformers 5.17 or a later 5.x, and this is {release}"


def register() -> None:
    """Makes `attn_implementation="ferrogemm"` known to `transformers`, now or as soon as that is imported."""
    if _MODELING in sys.modules:
        _register_now()
    else:
        sys.meta_path.insert(0, _AfterImport())


def _register_now() -> None:
    if unsupported_release() is None:
        from transformers.masking_utils import AttentionMaskInterface

        from .attention import attention
        from .masks import mask

        sys.modules[_MODELING].AttentionInterface.register(NAME, attention)
        AttentionMaskInterface.register(NAME, mask)


class _AfterImport:
    """Lets the usual finders find the module, and registers once its loader has run it."""

    is_searching = False

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name != _MODELING or self.is_searching:
            return None
        self.is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.is_searching = False
        if spec is None:
            return None
        run = spec.loader.exec_module

        def run_and_register(module: Any) -> None:
            run(module)
            if module.__name__ == _MODELING:
                _register_now()

        spec.loader.exec_module = run_and_register
        found: ModuleSpec = spec
        return found
