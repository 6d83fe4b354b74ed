"""Rankers that serve one request after another, and keep state between them."""
