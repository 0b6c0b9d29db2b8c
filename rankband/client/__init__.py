"""The Python client. Each call is written once, in calls.py, as the steps that it takes."""
