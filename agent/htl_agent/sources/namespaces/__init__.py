"""Other network namespaces, such as containers', whose sockets take a privileged helper."""
