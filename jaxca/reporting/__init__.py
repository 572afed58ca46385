"""Figures, tables, the HTML page and the ODD text."""
