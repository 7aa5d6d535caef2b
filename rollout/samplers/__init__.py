"""Samplers turn token ids into token ids: with transformers, vLLM in process, or a vLLM server."""
