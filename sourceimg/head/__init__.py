"""Head models, source spaces and forward solutions."""
