"""Schedules a loop program for threads and vector lanes, and prints it as C."""
