"""`critical_point`: where a model changes phase, and how far the schedule moves that point."""
