"""Response times of local ports and of dependencies, from socket statistics alone."""
