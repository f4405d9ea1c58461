"""`make bench`, or `python -m benchmarks NAME...` for some. Use a quiet machine."""

import importlib
import sys

if __name__ == "__main__":
    for name in sys.argv[1:] or [
        "patching",
        "vipformer",
        "runtime_peer",
        "p2p",
        "segmentation",
        "rates",
        "kernels",
        "shared_machine",
        "loading",
        "search",
        "preparation",
        "startup",
        "commands",
    ]:
        importlib.import_module(f"benchmarks.{name}").main()
