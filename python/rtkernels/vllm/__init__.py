"""The plug-in for vLLM, which `RTK_VLLM=1` turns on. docs/vllm.md describes it.

_markers   makes a layer that is being compiled offer our step beside its own code
_fusion    is the Inductor pass that picks one of each such pair, and joins neighbouring steps into one recipe
_attention is the part of that pass which joins attention's input with the write to the cache
_experts   puts our steps around the products of a mixture of experts
_steps     has the operators that those two put into the graph
_worker    ties them into a worker's start-up
_internals is all that knows vLLM's own names
"""

__all__ = ["install"]


def install() -> None:
    """Hooks into the workers that this process will start. vLLM calls it; a second call does nothing."""
    from rtkernels.vllm import _worker

    _worker.install()
