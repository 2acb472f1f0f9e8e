"""All that the plug-in knows of vLLM's internals. Each function raises if what it needs is no longer there."""
