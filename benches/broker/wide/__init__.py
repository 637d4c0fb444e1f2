"""The wide benchmark: what the targets leave out, at a size and at ten times that."""
