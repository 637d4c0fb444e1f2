"""The broker benchmark: Parkes against Apache Pulsar, pulsar-lite and NATS JetStream."""
