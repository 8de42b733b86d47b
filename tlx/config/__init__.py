"""Strict gin: the only package that imports it."""
