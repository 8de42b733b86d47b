"""Shared types, parameter selectors, precision, sharding rules and fingerprints."""
