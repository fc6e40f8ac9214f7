"""Where rows come from: the kernel, saved text, and labels."""
