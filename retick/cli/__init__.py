"""The `retick` command, one module for each group of subcommands.

Start with `main`. Its `COMMANDS` table names each subcommand's module, and it turns a `RetickError` into a
message and an exit code. A subcommand only reads its flags, calls the package that does the work, and prints
the result; its docstring is its help. To keep start-up short, its module is imported only when it is needed,
and it imports that package inside the function.

`options` reads the flags that several commands share, and `esp_common` those of the ESP tools.
`output` prints a result as text or JSON, and `render` prints a query's.
"""
