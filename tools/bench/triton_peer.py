"""The Triton tile kernel that the transposes replace, with the configs that its users run."""

import torch
import triton
import triton.language as tl


@triton.jit
def _tile(src, dst, m, n, block_m: tl.constexpr, block_n: tl.constexpr, add: tl.constexpr, wide: tl.constexpr):  # noqa: ANN001, ANN202
    tile = tl.program_id(0)
    if wide:
        tile = tile.to(tl.int64)
    across = tl.cdiv(n, block_n)
    rows = tile // across * block_m + tl.arange(0, block_m)
    columns = tile % across * block_n + tl.arange(0, block_n)
    values = tl.load(src + rows[:, None] * n + columns[None, :], mask=(rows[:, None] < m) & (columns[None, :] < n))
    values = tl.trans(values)
    targets = dst + columns[:, None] * m + rows[None, :]
    inside = (columns[:, None] < n) & (rows[None, :] < m)
    if add:
        values += tl.load(targets, mask=inside)
    tl.store(targets, values, mask=inside)


def transpose(src: torch.Tensor, dst: torch.Tensor, add: bool = False) -> None:
    m, n = src.shape
    block_m = 64
    if src.element_size() == 1:
        src, dst, block_m = src.view(torch.uint8), dst.view(torch.uint8), 128
    grid = (triton.cdiv(m, block_m) * triton.cdiv(n, 128),)
    _tile[grid](src, dst, m, n, block_m, 128, add, m * n >= 2**31, num_warps=8, num_stages=2)
