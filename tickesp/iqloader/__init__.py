"""`retick iqloader`: archives streams into a SQL database, each row exactly once.

Start with `loader.archive`. `follower` subscribes from each table's checkpoint, and `collector` gathers the
rows into loads. `layout` says which database columns they go to, and `cells` writes them as delimited lines.
A load is some files in the `spool` folder, and is whole once its manifest is written. `archiver` applies it
to one of the `targets`. `config` reads the XML file that says what to archive.

A load and its checkpoints are one database transaction, so after any crash the database says where to go on
from. The caller's thread subscribes and writes the spool. Once the archiver has started, its thread alone
uses the database, and applies loads in order; the subscription waits if it falls too far behind.
"""
