"""Who a client is, and what it may do.

On a server, `users` reads the users file, checks a password or a signature, and gives the user's rights.
With no users file, `accounts` asks the kernel which account opened the socket, and admits only the server's
own and root. On a client, `login` holds the credentials and gives the steps of the handshake. `keys` reads
RSA keys for both sides.

Rights are fixed when a connection logs in. Hashing is slow by design, so a server checks passwords off its
event loop.
"""
