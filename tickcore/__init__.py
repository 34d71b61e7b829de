"""kdb+'s types, formats and protocol, and what every Retick process shares.

It imports no other Retick package. Start with `q`, which holds q's values in memory and encodes them;
everything else passes those values around. `log` reads and writes tickerplant logs, and `coerce` turns an
update into the columns of a schema. `text` and `arrow` convert values to and from q source and Arrow.

`ipc` is kdb+'s wire protocol, `protocol` is what Retick's processes say to each other over it, and `client`
publishes and subscribes. `service` is the frame of a process that stays up, `config` reads its parameters,
and `system` is its way to the disk and the clock. A failure that a user should read is a `RetickError`, from
`errors`, and carries the command's exit code.
"""
