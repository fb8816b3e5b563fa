"""Uploaded data: its stored form, its rows in the database, and how it joins a job."""
