"""Exact laws of small systems, with no sampling."""
