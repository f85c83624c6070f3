"""Standard errors, intervals, tests and diagnostics: functions of a fitted model."""
