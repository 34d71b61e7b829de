"""What a command found, printed for people or for programs."""

import json
from typing import Any


def print_result(as_json: bool, kind: str, document: dict[str, Any], lines: list[str]) -> None:
    """`kind` names the JSON's format."""
    from tickcore.system.versioned_json import StoredFormat
    from tickcore.text.display import printable

    stamped = StoredFormat(f"retick-{kind}", 1).stamp(document)
    for line in [json.dumps(stamped, indent=2)] if as_json else map(printable, lines):
        print(line)
