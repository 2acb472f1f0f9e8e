"""Inductor passes such as a user might give vLLM."""

from vllm.compilation.passes.inductor_pass import InductorPass


class Announce(InductorPass):
    def __init__(self, when):
        self.when = when

    def __call__(self, graph):
        assert not any("choose" in str(node.target) for node in graph.nodes)
        print(f"the user's {self.when} pass ran", flush=True)


pre, post = Announce("pre"), Announce("post")
