"""Serves OceanBase's engine by SQL: host.py WHEEL_DIR DATA_DIR PORT."""

import importlib
import os
import signal
import sys


def main(wheel: str, data: str, port: int) -> None:
    os.environ["TELEMETRY_ENABLED"] = "false"
    sys.path.insert(0, os.path.join(wheel, "pylibseekdb"))
    engine = importlib.import_module("libseekdb_python")
    serve = getattr(engine, "open_with_service", None) or engine._open_with_service
    serve(data, port)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    while True:
        signal.pause()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
