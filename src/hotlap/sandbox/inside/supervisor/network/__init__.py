"""A job's own network, which needs no root, no tun device and no other program.

The job's sockets belong to a network namespace that leads nowhere, so its ports are its own. The
kernel asks a broker outside before one of them connects. If the destination is not the job's, the
broker puts a socket of the machine's in its place, so no byte of a download is relayed.
"""
