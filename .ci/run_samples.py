"""Run the Python blocks of Markdown pages, and the examples in the public calls' docstrings.

The blocks of a page share a namespace and an empty working directory. A block that imports an
absent library of `LIBRARIES` is skipped: no one environment can hold them all.
"""

import contextlib
import doctest
import io
import re
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

import pymc_sensitivity as pms

BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
LIBRARIES = re.compile(r"^(?:from|import) (causalpy|hssm|pymc_extras|pymc_marketing)", re.MULTILINE)


def run_page(page: Path) -> None:
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        # Blank lines in front make a traceback's line numbers those of the page.
        padding = "\n" * text.count("\n", 0, block.start(2))
        code = re.sub(f"(?m)^{block[1]}", "", block[2])
        if absent := [name for name in LIBRARIES.findall(code) if find_spec(name) is None]:
            print(f"skipped a block of {page.name}: no {absent[0]}", file=sys.stderr)
            continue
        exec(compile(padding + code, page, "exec"), namespace)


def run_docstrings() -> None:
    """Run each example after the set-up that docs/api.md states."""
    model = pms.examples.topical_cream()
    idata = pms.compute_sensitivity(pms.examples.fit(model), model=model, progressbar=False)
    calls = [getattr(pms, name) for name in pms.__all__]
    calls += [getattr(pms.examples, name) for name in pms.examples.__all__]
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    failures: list[str] = []
    for call in calls:
        if not callable(call) or isinstance(call, type):
            continue
        names = {"np": np, "pm": pm, "pms": pms, "model": model, "idata": idata.copy()}
        test = doctest.DocTestParser().get_doctest(call.__doc__, names, call.__name__, None, 0)
        if not test.examples:
            failures.append(f"{call.__name__} has no example\n")
        for example in test.examples:
            example.options.pop(doctest.SKIP, None)
            # An example that shows no output may print anything.
            example.want = example.want or "..."
        runner.run(test, out=failures.append)
        plt.close("all")
    assert not failures, "".join(failures)


def passes(name: str, run: Callable[[], None]) -> bool:
    started, output = time.monotonic(), io.StringIO()
    try:
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.chdir(folder),
            contextlib.redirect_stdout(output),
        ):
            run()
    except Exception:
        print(f"FAILED {name}\n{output.getvalue()[-2000:]}{traceback.format_exc()}", flush=True)
        return False
    finally:
        plt.close("all")
    print(f"ok {name} ({time.monotonic() - started:.0f} s)", flush=True)
    return True


if __name__ == "__main__":
    pages = [Path(name).resolve() for name in sys.argv[1:]]
    results = [passes(page.name, partial(run_page, page)) for page in pages]
    if any(page.name == "api.md" for page in pages):
        results.append(passes("docstrings", run_docstrings))
    sys.exit(not all(results))
