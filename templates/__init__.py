"""Parameter files and a schema to start a system from, installed as `retick.templates`.

`retick init` writes a system's files from these, through `retick.supervisor.scaffold`. A file under
systems/NAME takes the place of the one here with the same name, for that kind of system.
"""
