"""What a model means, whichever language it was written in."""
