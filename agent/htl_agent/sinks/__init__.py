"""Where records go: Prometheus, the journal and Kafka."""
