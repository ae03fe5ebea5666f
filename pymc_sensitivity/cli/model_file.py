"""The model that `FILE.py:NAME` refers to."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from pymc_sensitivity.errors import SensitivityError

# Any name but "__main__", so that sampling behind the usual guard does not run.
_MODULE_NAME = "__model__"


def load_model(reference: str) -> Any:
    """Run the file, and return its object of that name or, for a function, what it returns."""
    from pymc_sensitivity.results.selection import match_names

    file, _, name = reference.rpartition(":")
    if not file or not name.isidentifier():
        raise SensitivityError(
            f"--model takes FILE.py:NAME, such as fit.py:model, not {reference}."
        )
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise SensitivityError(f"--model: there is no file {file}.")
    module = sys.modules[_MODULE_NAME] = ModuleType(_MODULE_NAME)
    module.__file__ = str(path)
    # As when Python runs a script: its neighbours can be imported, and our arguments are not its.
    sys.path.insert(0, str(path.parent))
    sys.argv = [str(path)]
    with _blamed_on(path):
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    defined = [key for key in vars(module) if not key.startswith("__")]
    match_names(name, defined, argument=f"--model {file}")
    found = getattr(module, name)
    with _blamed_on(path):
        return found() if callable(found) else found


@contextmanager
def _blamed_on(path: Path) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        where = f"{path.name}, line {lines[-1]}" if lines else path.name
        raise SensitivityError(f"{where}: {type(error).__name__}: {error}") from error
