"""Descriptions of models by the ODD protocol."""
