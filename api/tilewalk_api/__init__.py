"""The HTTP routes and the chain's export formats. Nothing here is public."""
