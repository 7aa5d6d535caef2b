"""The reward server's HTTP side, and its client."""
