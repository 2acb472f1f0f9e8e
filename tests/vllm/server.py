"""`vllm serve`, in a process of its own, on loopback only."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

import torch

ENVIRONMENT = {
    "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent / "site"), *filter(None, [os.environ.get("PYTHONPATH")])]),
    "PYTHONDONTWRITEBYTECODE": "",  # uv installs none, and each of vLLM's processes imports thousands of files.
    # The runner's bookkeeping is in Triton, which vLLM would turn off if it looked for a GPU.
    "TRITON_INTERPRET": "1",
    "CUDA_VISIBLE_DEVICES": "",
    # No usage statistics, and no probing for this machine's address.
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_DO_NOT_TRACK": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_LOOPBACK_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "VLLM_SERVER_DEV_MODE": "1",  # For /collective_rpc.
}
OPTIONS = ["--dtype=bfloat16", "--max-model-len=256", "--max-num-batched-tokens=256", "--max-num-seqs=4",
           "--kv-cache-memory-bytes=100000000", "--no-enable-prefix-caching", "--gpu-memory-utilization=0.2",
           '--kernel-config={"enable_jit_warmup": false}']  # fmt: skip
START_SECONDS = 900


class Server:
    def __init__(self, port, log):
        self._url, self._log = f"http://127.0.0.1:{port}", log
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def request(self, path, body=None):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self._url + path, data, {"Content-Type": "application/json"})
        with self._opener.open(request, timeout=600) as response:
            return json.loads(response.read() or "null")

    def log(self):
        return self._log.read_text(errors="replace")

    def summary(self):
        """How often a step makes each call, as the plug-in has logged it."""
        return {call: int(count) for count, call in re.findall(r" (\d+) x ([a-z_].*)$", self.log(), re.MULTILINE)}

    def counters(self):
        return self.request("/collective_rpc", {"method": "library_counters"})["results"][0]

    def complete(self, prompt, tokens, **options):
        body = {"prompt": prompt, "max_tokens": tokens, "temperature": 0, "ignore_eos": True} | options
        return self.request("/v1/completions", body)["choices"][0]

    def log_probabilities(self, prompts):
        """Of each token after the first."""
        found = [self.complete(prompt, 1, prompt_logprobs=0)["prompt_logprobs"] for prompt in prompts]
        return torch.tensor(
            [
                [one[str(token)]["logprob"] for token, one in zip(prompt[1:], ones[1:], strict=True)]
                for prompt, ones in zip(prompts, found, strict=True)
            ]
        )


@contextlib.contextmanager
def serve(model, cache, *options, **variables):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    caches = {
        "VLLM_CACHE_ROOT": cache / "vllm",
        "TORCHINDUCTOR_CACHE_DIR": cache / "inductor",
        "RTK_CACHE_DIR": cache / "rtk",
    }
    command = [Path(sys.executable).with_name("vllm"), "serve", model, "--host=127.0.0.1", f"--port={port}"]
    if not (model / "tokenizer.json").exists():
        options = (*options, "--skip-tokenizer-init")
    server = Server(port, cache / f"{port}.log")
    with open(cache / f"{port}.log", "w") as log:
        process = subprocess.Popen(
            [*command, *OPTIONS, *options],
            env=os.environ | ENVIRONMENT | caches | variables,
            stdout=log,
            stderr=log,
            process_group=0,
        )
    try:
        deadline = time.monotonic() + START_SECONDS
        while True:
            assert process.poll() is None and time.monotonic() < deadline, server.log()[-12_000:]
            with contextlib.suppress(urllib.error.URLError, ConnectionError):
                server.request("/health")
                break
            time.sleep(0.5)
        yield server
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
