"""Parameter files, and the Python functions that they name.

A parameter file is a q script of `name:value` statements. `parameters.read_parameter_file` reads the values
as constants, without running anything, and applies `--set` over them. `ParameterFile.validate` then checks
them against a process's own subclass of `Parameters`. The result is frozen, so any thread may read it. An
unknown name or a bad value is a `UsageError` that says where it was set, and a relative path counts from the
file's folder.

`analytics` loads the functions that parameters name, such as `hooks.py:clean`. Those are the user's own code,
and run with the rights of the process.
"""
