"""The one reader of tables, for series, calibration data and logs."""
