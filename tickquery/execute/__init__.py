"""Evaluates a request: its statements, variables, lambdas and queries.

Start with `evaluator.Evaluator`, which gives a node its value. A name is a variable of the lambda or the
request, or else is looked up in the `namespace` of tables, keywords and `.z` times. Before a query runs it is
bound: whatever uses no column is worked out once, as a constant. The bound query goes to `tickquery.plan` if
its table is stored, and to `tickquery.qsql` if it is a value. `iterators` has the functions that take code,
such as `each` and `fby`.

A stored table is not read until its rows are needed. Each request has its own evaluator, and no variable
outlasts it.
"""
