"""Stan: its text is typed, and then run on the data, which leaves statements for the builder."""
