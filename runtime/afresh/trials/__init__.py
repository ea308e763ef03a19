"""Running a function many times, each time in a fresh context. calls.py is the way in."""
