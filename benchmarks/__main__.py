"""`make bench`. Takes MODELS TABLE, or else uses models of EMBER's size."""

import subprocess
import sys

for name, arguments in (
    ("scoring", [*sys.argv[1:], "--against", "lightgbm", "onnxruntime", "daal4py", "--turns", "3"]),
    ("boltzmann_loop", []),
    ("job", sys.argv[1:]),
    ("latency", sys.argv[1:]),
):
    print(f"\n== {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments], check=True)
