"""The Python clients, each run as a module."""
