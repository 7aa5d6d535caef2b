"""Errors, files, the console, hashing and the hub: what every other folder uses."""
