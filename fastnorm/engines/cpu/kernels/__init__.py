"""The CPU's loops. Each `*_task` does one task's part of a job, on bare addresses."""
