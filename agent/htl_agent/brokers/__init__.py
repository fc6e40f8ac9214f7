"""What the Kafka sink and the fleet's consumer share. Only `client` imports kafka-python."""
