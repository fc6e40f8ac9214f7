"""Where records go: the journal, and from there Kafka."""
