#!/usr/bin/env python3
"""A Tidewire format whose messages are ["put" or "delete", database, table, {column: text or null}]."""

import base64
import json
import sys
from typing import Any

import msgpack

SPEC = {"kind": "format", "name": "rows", "summary": "Each row as a JSON array, with its values as text."}


def spell(value: Any) -> str | None:
    value = value[1] if isinstance(value, list) else value  # an ENUM or a SET: its number and its label
    return base64.b64encode(value).decode() if isinstance(value, bytes) else None if value is None else str(value)


def encode(batch: dict[str, Any]) -> dict[str, Any]:
    messages = []
    for index, change in enumerate(batch["changes"]):
        if values := change["after"] or change["before"]:  # an event has neither
            schema = batch["schemas"][change["schema"]]
            row = {column["name"]: spell(v) for column, v in zip(schema["columns"], values) if v is not ...}
            value = json.dumps(["put" if change["after"] else "delete", schema["database"], schema["table"], row])
            key = json.dumps([spell(values[i]) for i in schema["key"]]).encode() if schema["key"] else None
            messages.append({"input": index, "key": key, "value": value.encode()})
    return {"messages": messages}


def decode(messages: list[dict[str, Any]]) -> dict[str, Any]:
    schemas, changes, rejects = list[Any](), [], []
    for index, message in enumerate(messages):
        try:
            verb, database, table, row = json.loads(message["value"])
            "".join([database, table, *row, *(v for v in row.values() if v is not None)]).encode()  # all is text
            op, image = {"put": ("insert", "after"), "delete": ("delete", "before")}[verb]
            changes.append({"input": index, "op": op, "schema": len(schemas), image: list(row.values())})
            schemas.append({"database": database, "table": table, "columns": [{"name": name} for name in row]})
        except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
            rejects.append({"input": index, "cause": f"it is no row: {error}", "remedy": "Correct the message"})
    return {"batch": {"schemas": schemas, "changes": changes}, "rejects": rejects}


while header := sys.stdin.buffer.read(4):
    body = sys.stdin.buffer.read(int.from_bytes(header, "big"))
    # Decimals, dates and the like arrive as their text, and a value that is absent as `...`.
    number, request = msgpack.unpackb(body, ext_hook=lambda code, text: text.decode() if code else ...)
    answer = {"protocol": 1, "plugins": [SPEC]} if "describe" in request else {}
    answer |= encode(request["encode"]["batch"]) if "encode" in request else {}
    answer |= decode(request["decode"]["messages"]) if "decode" in request else {}
    reply = msgpack.packb([number, {"ok": answer}])
    sys.stdout.buffer.write(len(reply).to_bytes(4, "big") + reply)
    sys.stdout.buffer.flush()
