"""The simulated network. Each module imports only those before it.

- `timeline`: calls a function when a packet is due.
- `routing`: hosts' addresses and ports, partitions and crashes.
- `choices` and `log`: what the explorer decides about each packet, and what it is told of it.
- `sockets`, `direction`, `tcp` and `udp`: sockets that never block, and that fail as Linux's do.
- `trio_sockets` and `hooks`: trio's socket on top of those, and how trio comes to use it.
- `hidden_nursery` and `host_tasks`: the tasks that run on a host.
- `public`: `open_network`, `Network` and `Host`.
"""
