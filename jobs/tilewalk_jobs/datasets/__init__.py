"""Uploaded data: its stored form, and how it joins a job."""
