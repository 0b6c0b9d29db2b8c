"""The router: the write path, the read path, and the gRPC and HTTP servers."""
