"""Front ends, each of which turns a model's text into statements."""
