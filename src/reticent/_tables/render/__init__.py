"""A release as people read it. Everything here is made from the release alone."""
