from vllm.platforms.cpu import CpuPlatform


class PlainCpu(CpuPlatform):
    @classmethod
    def import_kernels(cls):
        """The wheel has none for a CPU."""

    @classmethod
    def get_device_communicator_cls(cls):
        return "vllm.distributed.device_communicators.base_device_communicator.DeviceCommunicatorBase"

    @classmethod
    def check_and_update_config(cls, config):
        """The CPU's own settings would skip vLLM's passes, and its splitting of the graph at attention."""
        compilation = config.compilation_config
        asked = compilation.mode
        super().check_and_update_config(config)
        compilation.mode, compilation.compile_sizes = asked, compilation.compile_sizes or []
        config.parallel_config.distributed_executor_backend = "uni"  # One process fewer to start.
        config.parallel_config.worker_cls = "plain_cpu.worker.Worker"
