"""A tickerplant that takes its rows from another tickerplant in place of feeds.

`follower` has both kinds. A chained tickerplant subscribes to kdb+tick, and finds its place in the
upstream log by counting its own rows of the day. A hot spare subscribes to a Retick primary, takes only
rows that the primary has synced, and logs them under the same numbers. It also copies the primary's
epochs and sessions, so that subscribers can resume on it after `retick promote`.

A worker thread waits for each event, and the event loop handles it. Rows go through the commit loop as a
feed's do. A follower changes no file itself: it asks the core, which ignores what is copied from a
primary once the spare has been promoted.
"""
