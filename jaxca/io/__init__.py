"""Files: netCDF and CSV results, patterns, graphs and event logs."""
