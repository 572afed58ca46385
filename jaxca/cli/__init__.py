"""The command line and study files."""
