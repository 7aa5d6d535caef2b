"""Tasks, code extraction, scoring, feedback, and the reward server with its client."""
