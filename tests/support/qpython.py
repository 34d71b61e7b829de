"""qPython's recordings of what kdb+ sends: a line of q, then a line of its bytes in hexadecimal."""


def vectors_in(path):
    lines = path.read_text().splitlines()
    return [(text, bytes.fromhex(digits)) for text, digits in zip(lines[::2], lines[1::2], strict=True)]
