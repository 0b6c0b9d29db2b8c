"""What the tests share: real servers, services on them, and a plain model."""
