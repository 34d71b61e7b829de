"""kdb+ IPC: the server and the clients that every process shares.

Bytes from a socket become q values, and q values become bytes. `frames` and `handshake` know the layout of
messages and of the login, and do no I/O; read them first. `client` and `async_client` put a socket under
them, `server` answers calls, and `auth` decides who may make which. `json_calls` carries the typed calls
between Retick's own processes, which `tickcore.protocol.messages` lists.

Replies come in the order of their requests. A broken link raises PeerError and closes the client. An error
reply raises QError, and leaves the client usable. One thread uses a `Client`, though any may close it, and
an `AsyncClient` belongs to its event loop.
"""
