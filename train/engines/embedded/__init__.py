"""A small engine on transformers that serves the part of vLLM's API that the gateway uses."""
