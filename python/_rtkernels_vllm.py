"""The entry point that vLLM loads. It lies outside the package, since importing that would load the library."""

import os


def register() -> None:
    if os.environ.get("RTK_VLLM", "").strip().lower() in ("1", "true", "yes", "on"):
        from rtkernels.vllm import install

        install()
