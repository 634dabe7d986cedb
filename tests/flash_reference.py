"""A reference implementation of `varlen_attn` in torch, so that the GPU code path also runs on a CPU."""

import torch
from torch.nn.functional import scaled_dot_product_attention


def compute_varlen_attention(
    query, key, value, cu_seq_q, cu_seq_k, max_q, max_k, *, scale, window_size, enable_gqa, seqused_k=None
):
    """query, key, value: [tokens, heads, head_dim]. The mask aligns each sequence's last query with its last key."""
    query_counts = cu_seq_q.diff()
    key_counts = cu_seq_k.diff() if seqused_k is None else seqused_k
    assert cu_seq_q.dtype == cu_seq_k.dtype == torch.int32
    assert max_q >= query_counts.max()
    assert max_k >= key_counts.max()
    left_window, right_window = (torch.inf if size < 0 else size for size in window_size)
    outputs = []
    sequences = zip(query.split(query_counts.tolist()), cu_seq_k[:-1], key_counts, strict=True)
    for queries, key_start, key_count in sequences:
        distances = torch.arange(key_count - len(queries), key_count)[:, None] - torch.arange(key_count)
        mask = (-right_window <= distances) & (distances <= left_window)
        key_range = slice(key_start, key_start + key_count)
        heads_first = (states.transpose(0, 1) for states in (queries, key[key_range], value[key_range]))
        outputs.append(scaled_dot_product_attention(*heads_first, mask, scale=scale, enable_gqa=enable_gqa))
    return torch.cat(outputs, dim=1).transpose(0, 1).contiguous()
