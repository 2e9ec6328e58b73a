"""Programs that drive each client library."""
