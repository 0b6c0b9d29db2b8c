"""What gRPC and HTTP share: connections, TLS, and the limits on callers without a key."""
