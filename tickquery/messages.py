"""A step as it travels from a gateway to a database: `(STEP; version; table; parts of the step...)`."""

from collections.abc import Mapping

from tickcore.errors import QError
from tickcore.schema import TableSchema
from tickcore.values import NIL, Table, Value, boolean, long, string, symbol, symbols, text_of
from tickquery.functions import builtin_of
from tickquery.grouped import Evaluate
from tickquery.operands import as_count, as_names
from tickquery.source import TableSource
from tickquery.steps import MERGES, Step, Stored, Yield, condensed, run_step
from tickquery.syntax import Call
from tickquery.tables import unknown_name
from tickquery.trees import nodes_of, phrases_of, tree_dictionary, tree_of

STEP = ".retick.step"
_VERSION = long(2)


def step_message(table: TableSchema, step: Step, is_alone: bool) -> Value:
    """The database is to read its rows as `table` has them. If it alone is asked, its own types may stand."""
    return [
        string(STEP),
        _VERSION,
        symbol(table.name),
        symbol(step.yields.value),
        tree_dictionary(step.columns),
        tree_dictionary(step.by),
        [tree_of(clause) for clause in step.where],
        [tree_of(clause) for clause in step.date_clauses],
        NIL if step.syms is None else symbols(sorted(step.syms)),
        NIL if step.window is None else long(step.window),
        table.empty(),
        boolean(is_alone),
    ]


def _read_step(message: list[Value]) -> Step:
    if len(message) != 12 or message[1] != _VERSION or text_of(message[3]) not in [x.value for x in Yield]:
        raise QError(f"{STEP}: expected version {_VERSION.value}. Upgrade gateways and databases together.")
    yields, columns, by, where, date_clauses, syms, window = message[3:10]
    step = Step(
        Yield(text_of(yields)),
        phrases_of(columns),
        phrases_of(by),
        nodes_of(where),
        nodes_of(date_clauses),
        None if syms == NIL else frozenset(symbols(as_names(STEP, syms)).names),
        None if window == NIL else as_count(STEP, window),
    )
    nodes = [phrase.node for phrase in step.columns]
    can_merge = all(isinstance(node, Call) and builtin_of(node) and node.function in MERGES for node in nodes)
    if not nodes or (step.yields is Yield.TOTALS and not can_merge):
        raise QError(f"{STEP}: the columns are missing, or are totals that cannot be merged")
    return step


def answer_step(message: list[Value], tables: Mapping[str, Stored], evaluate: Evaluate) -> Table:
    step, name, (columns, is_alone) = _read_step(message), text_of(message[2]) or "", message[-2:]
    if name not in tables:
        raise unknown_name(name, tables, "table")
    source = tables[name]
    if isinstance(columns, Table) and isinstance(source, TableSource):
        source = source.with_schema(TableSchema.of(name, columns))
        source = source.for_dates(lambda dates: dates) if is_alone == boolean(True) else source
    return condensed(step, run_step(step, source, evaluate), evaluate)
