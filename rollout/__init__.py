"""One task in, one `Episode` out."""
