"""One submission in, one `Verdict` out."""
