"""Functions that PyKX's `qsql` sends as q beyond what we run, each with the function that does the same."""

from tickcore.q.values import Lambda


def spaceless(text: str) -> str:
    return "".join(text.split())


PYKX_FORMS = {
    spaceless(sent): Lambda(meaning)
    for sent, meaning in {
        "{x!x}enlist@": "{enlist[x]!enlist x}",
        "{key[x]!{$[0=x 0;(::);1=x 0;parse;2=x 0;.[;enlist 0;eval];(::)] x 1}each value x}": "parse columns",
    }.items()
}
