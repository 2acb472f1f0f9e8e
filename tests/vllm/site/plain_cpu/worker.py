"""The CPU's worker, with PyTorch in the place of the C++ that the wheel lacks."""

import os
import runpy

import torch
from vllm import _cpu_ops, _custom_ops
from vllm.compilation.passes.utility.fix_functionalization import FixFunctionalizationPass
from vllm.model_executor.custom_op import CustomOp
from vllm.v1.attention.backends import cpu_attn
from vllm.v1.attention.backends.cpu_attn import CPUAttentionBackendImpl
from vllm.v1.worker.cpu_worker import CPUWorker
from vllm.v1.worker.gpu.sample import logprob


def scatter(keys, values, key_cache, value_cache, slots, dtype, key_scale, value_scale):
    tokens = torch.arange(len(slots))[slots >= 0]
    pages, places = slots[tokens] // key_cache.shape[1], slots[tokens] % key_cache.shape[1]
    key_cache[pages, places] = keys[tokens]
    value_cache[pages, places] = values[tokens]


def update_cache(self, layer, key, value, cache, slots):
    """As FlashAttention's back end does it, so that the plug-in can take it over."""
    halves = cache.view(*cache.shape[:2], 2 * cache.shape[2], -1).transpose(1, 2).chunk(2, dim=1)
    cpu_attn.scatter(key, value, *halves, slots, self.kv_cache_dtype, layer._k_scale, layer._v_scale)


def attention(query, key_cache, value_cache, output, query_start_loc, seq_lens, scale, block_table, **options):
    """Causal, and with no window that the tests' short prompts would fill."""
    assert options["causal"] and not options["softcap"] and options["alibi_slopes"] is None
    page = key_cache.shape[2]
    for request, length in enumerate(seq_lens.tolist()):
        new = slice(*query_start_loc[request : request + 2].tolist())
        positions = torch.arange(length)
        pages = block_table[request, positions // page].long()
        keys, values = (cache[pages, :, positions % page].transpose(0, 1) for cache in (key_cache, value_cache))
        visible = positions <= positions[length - (new.stop - new.start) :, None]
        output[new] = torch.nn.functional.scaled_dot_product_attention(
            query[new].transpose(0, 1), keys, values, visible, scale=scale, enable_gqa=True
        ).transpose(0, 1)


def attend_or_clear(self, layer, query, key, value, cache, metadata, output, **options):
    """A dummy run has no metadata. Triton's interpreter would stop at the NaNs of an output that nothing wrote."""
    return attend(self, layer, query, key, value, cache, metadata, output, **options) if metadata else output.zero_()


def choose_native(self, compile_native):
    dispatch_forward(self, compile_native)
    return self.forward_native


attend, CPUAttentionBackendImpl.forward = CPUAttentionBackendImpl.forward, attend_or_clear
dispatch_forward, CustomOp.dispatch_forward = CustomOp.dispatch_forward, choose_native
cpu_attn.scatter, CPUAttentionBackendImpl.do_kv_cache_update = scatter, update_cache
_cpu_ops.cpu_attention_with_kv_cache = attention
_cpu_ops.cpu_attn_get_scheduler_metadata = lambda **options: None
_custom_ops.scaled_fp8_quant = lambda weight, scale: ((weight / scale).clamp(-448, 448).to(torch.float8_e4m3fn), scale)
# Triton's interpreter would take a seventh of a second for each token of a real vocabulary.
logprob.compute_token_logprobs = lambda logits, tokens: logits.float().log_softmax(-1).gather(-1, tokens.long())
torch.ops._C.init_cpu_memory_env = lambda nodes: None
FixFunctionalizationPass.__call__ = lambda self, graph: None  # It rewrites only calls of that C++.

if os.environ.get("RTK_VLLM"):
    from rtkernels.vllm._fusion import Fusion
    from rtkernels.vllm._internals.attention import BACKENDS

    fuse = Fusion.__call__
    Fusion.__call__ = lambda self, graph: print("the plug-in's pass ran", flush=True) or fuse(self, graph)
    BACKENDS["CPUAttentionBackendImpl"] = "scatter"
if script := os.environ.get("WORKER_SCRIPT"):
    runpy.run_path(script)


class Worker(CPUWorker):
    def library_counters(self):
        import rtkernels

        stats = rtkernels.stats()
        return {"launches": stats.launches, "compiles": stats.compiles, "loads": stats.loads}
