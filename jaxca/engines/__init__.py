"""Engines execute a schedule's events. They know no particular rule."""
