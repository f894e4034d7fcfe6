"""Serves OceanBase's engine by SQL and by RPC: host.py WHEEL_DIR DATA_DIR SQL_PORT RPC_PORT, beside bridge.so."""

import ctypes
import importlib
import os
import signal
import sys


def main(wheel: str, data: str, sql_port: int, rpc_port: int) -> None:
    os.environ["TELEMETRY_ENABLED"] = "false"
    sys.path.insert(0, os.path.join(wheel, "pylibseekdb"))
    engine = importlib.import_module("libseekdb_python")
    serve = getattr(engine, "open_with_service", None) or engine._open_with_service
    serve(data, sql_port)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    run_bridge = ctypes.CDLL("./bridge.so").run_bridge
    run_bridge.restype = ctypes.c_char_p
    print(run_bridge(os.fsencode(str(engine.__file__)), rpc_port), flush=True)
    # The engine's threads would keep the process alive.
    os._exit(1)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
