"""The Celery worker, its slice loop and its device processes. Nothing here is public."""
