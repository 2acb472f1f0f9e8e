"""A platform on which PyPI's vLLM, which is built for CUDA, runs on a CPU and compiles its models as on a GPU."""


def platform():
    return "plain_cpu.platform.PlainCpu"
