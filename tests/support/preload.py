"""What the fork server imports once, for all commands. It runs nothing: threads do not fork."""

import gc
import importlib
import pkgutil

from numba.core.registry import cpu_target

import tests.support.default_broker  # noqa: F401 (before any module takes a Kafka client)
from tests.support.compiling import compile_once
from tests.support.installation import PACKAGES, ROOT

gc.disable()
for package in PACKAGES:
    for module in pkgutil.walk_packages([str(ROOT / package)], f"{package}."):
        if not module.name.startswith(("flows.cli.", "flows.__main__")):
            importlib.import_module(module.name)
# These are imported on first use.
for name in ("lightgbm", "pandas", "typer", "matplotlib.backends.backend_agg"):
    importlib.import_module(name)
cpu_target.target_context.refresh()
compile_once()
gc.freeze()
gc.enable()
