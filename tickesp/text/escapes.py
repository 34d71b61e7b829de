"""The apostrophe that may begin a quoted value.

- `'=1+2` is the text `=1+2`. A spreadsheet would run it without the apostrophe. Delimited text only.
- `'q)1 2 3f` is a value other than a string in an untyped column, as a q literal.
- Text that already looks like either gets one more apostrophe, so that every text reads back as it was.
"""

import pyarrow as pa
import pyarrow.compute as pc

from tickcore.errors import DataError, RetickError
from tickcore.ipc.frames import HEADER_BYTES, MessageKind, frame
from tickcore.q import wire
from tickcore.q.values import Array, Value, to_name
from tickcore.text.display import literal
from tickcore.text.literals import parse_numbers, parse_symbols
from tickesp.text.buffers import Texts, replaced

VALUE_MARK = b"'q)"
_ENCODED = b"-9!0x"
_FORMULA = r"[\t\r]|[ \n]*[=+\-@][\s\S]"


def _pattern(guards_formulas: bool) -> str:
    return rf"('*(?:{_FORMULA})|'+q\))" if guards_formulas else r"('+q\))"


def escape(texts: Texts, guards_formulas: bool) -> Texts:
    return replaced(texts, "^" + _pattern(guards_formulas), r"'\1")


def unescape(texts: Texts, is_quoted: Array, guards_formulas: bool) -> Texts:
    if not is_quoted.any():
        return texts
    return pc.if_else(pa.array(is_quoted), replaced(texts, "^'" + _pattern(guards_formulas), r"\1"), texts)


def format_value(value: Value) -> bytes:
    """As a literal where that is exact, and otherwise as q's serialised form."""
    text = VALUE_MARK + literal(value).encode(errors="replace")
    try:
        if read_value(text) == value:
            return text
    except RetickError:
        pass
    return VALUE_MARK + _ENCODED + frame(MessageKind.ASYNC, value).hex().encode()


def read_value(text: bytes) -> Value:
    source = text.removeprefix(VALUE_MARK)
    if source.startswith(_ENCODED):
        try:
            return wire.decode(bytes.fromhex(to_name(source.removeprefix(_ENCODED)))[HEADER_BYTES:])
        except ValueError:
            raise DataError("the serialised value is not in hexadecimal") from None
    return parse_symbols(to_name(source)) if source.startswith(b"`") else parse_numbers(to_name(source))
