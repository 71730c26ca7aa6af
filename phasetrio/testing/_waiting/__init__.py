"""What a run waits for: virtual time, threads and sockets, and how to tell that it is stuck."""
