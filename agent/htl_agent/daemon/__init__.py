"""The running agent: its poll loop and the parts that the loop drives."""
