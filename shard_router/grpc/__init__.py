"""The API as gRPC."""
