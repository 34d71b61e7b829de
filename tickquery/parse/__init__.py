"""Turns q-sql text into a syntax tree.

Read `ast` first: it has the nodes that the rest of `tickquery` works on. `parser` builds them by the rules in
grammar.lark, grouping right to left as q does, and refuses text that nests too deep. `parse_cache` spares the
parser when a query differs from an earlier one only in its literals. Parsing looks at no table, and nodes do
not change, so threads share the cached ones.
"""
