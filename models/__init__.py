"""What samplers and the engine share: loading, chat formats, attention and CPU products."""
