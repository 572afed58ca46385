"""What every part uses: checks of input, memory, time, tables and the tracing of users' code."""
