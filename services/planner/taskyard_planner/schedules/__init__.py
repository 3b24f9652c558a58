"""Schedules: tasks that are started at the ticks of a cron expression or an interval."""
