"""A rule on a space: its normal form, its tables and its outcomes."""
