"""Reads Kafka topics with confluent-kafka, which is the extra `kafka`."""
