"""What follows a freeze: notices, earlier revisions, and the webhooks that push notices."""
