"""Reads logs, damaged or not, into blocks of columns, in bounded memory.

Start with `reader.LogReader`. For each log, `sources` opens the bytes and undoes any compression, and
`read_window` holds the part that is in memory. `single_pass` checks those bytes against the sidecar and cuts
the rows into blocks. Under it, `scan` feeds the decoder, and where the decoder stops, `resync` finds the next
real record. `holes` recognises sectors that a power cut left unwritten.

Reading never changes a log. A record that does not fit the schema is rejected, and bytes that are no record
are damage. Each becomes a finding, its bytes go to the `quarantine`, and reading goes on. Where blocks end
depends only on the log and the block size. A reader runs on the thread that iterates it.
"""
