"""q's built-in functions, with q's result types and nulls.

Start with `registry`, the table of supported functions. Each has a `FunctionKind`, which tells the planner
whether it works row by row, aggregates, runs along its rows or needs its whole argument. To add a function,
write it in the module for its family and list it there. `operands` reads and checks arguments, and
`sort_keys` and `grouping` are behind every sort, group and join.

Functions take values and give values, without changing their arguments, so any thread may call them. Those in
`aggregates` and `uniform` do many groups in one call: a group is a run of adjacent rows, given by offsets.
"""
