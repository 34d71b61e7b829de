"""Made-up market data, for trying Retick out.

`market` makes the trades and quotes. `feed` publishes them to a running tickerplant, for `retick feed`.
`trading_day` is `retick demo`: it recovers yesterday from a kdb+-style log, then starts a whole system as
child processes and plays today through it.
"""
