"""Other hosts' records, consumed from Kafka."""
