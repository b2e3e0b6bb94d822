"""Putting load on a running server, and watching what it does."""
