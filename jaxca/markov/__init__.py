"""Exact distributions of small systems, with no sampling."""
