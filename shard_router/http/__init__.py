"""The API as HTTP and JSON."""
