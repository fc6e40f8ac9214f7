"""TCP sockets as numpy columns, from the kernel or from saved `ss` text."""
