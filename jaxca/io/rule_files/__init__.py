"""Golly's rule files: transition tables and rule trees."""
