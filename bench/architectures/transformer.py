"""Transformers' architectures, two layers deep."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers

from .subject import Inputs, Subject

SIZES = ((2, 9), (1, 5), (3, 16))  # Batch and length.
SMALL = {
    key: value
    for keys, value in (
        ("vocab_size", 100),
        ("hidden_size d_model n_embd dim embedding_size pooler_hidden_size", 32),
        ("intermediate_size d_ff hidden_dim ffn_dim encoder_ffn_dim decoder_ffn_dim", 48),
        ("moe_intermediate_size d_inner", 48),
        ("num_hidden_layers num_layers n_layer n_layers num_decoder_layers", 2),
        ("encoder_layers decoder_layers num_key_value_heads", 2),
        ("num_attention_heads num_heads n_head n_heads", 4),
        ("encoder_attention_heads decoder_attention_heads", 4),
        ("head_dim d_kv d_head", 8),
        ("rotary_dim", 4),
        ("sliding_window", 6),
        ("pad_token_id", 1),
        ("initializer_range init_std", 0.2),
    )
    for key in keys.split()
}


def network(kind: str, head: str = "AutoModel", **changes: Any) -> torch.nn.Module:
    defaults = transformers.AutoConfig.for_model(kind).to_dict()
    attention = changes.pop("attention", None)
    settings = {key: value for key, value in SMALL.items() if key in defaults} | changes
    config = transformers.AutoConfig.for_model(kind, **settings)
    return getattr(transformers, head).from_config(config, attn_implementation=attention)


def tokens(batch: int, length: int) -> Inputs:
    """Each sample is two tokens shorter than the one before."""
    mask = torch.arange(length) < length - 2 * torch.arange(batch)[:, None]
    return {"input_ids": torch.randint(3, 100, (batch, length)), "attention_mask": mask.long()}


def encoder(kind: str, **changes: Any) -> Subject:
    return Subject(network(kind, **changes), [tokens(*size) for size in SIZES])


class Decoder(torch.nn.Module):
    def __init__(self, net: torch.nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, input_ids: Any, attention_mask: Any, **past: Any) -> Any:
        cache, parts = transformers.DynamicCache(), list(past.values())
        for layer in range(len(parts) // 2):
            cache.update(parts[2 * layer], parts[2 * layer + 1], layer)
        result = self.net(input_ids, attention_mask=attention_mask, past_key_values=cache)
        return result.logits, [(layer.keys, layer.values) for layer in cache.layers]


def decoder(kind: str, **changes: Any) -> Subject:
    module, feeds = Decoder(network(kind, "AutoModelForCausalLM", **changes)), []
    _, layers = module(**tokens(1, 2))
    for (batch, length), past in zip((*SIZES[::2], (1, 1)), (4, 0, 7), strict=True):
        feed = tokens(batch, length)
        feed["attention_mask"] = tokens(batch, past + length)["attention_mask"]
        for index, part in enumerate(part for layer in layers for part in layer):
            feed[f"past{index}"] = torch.randn(batch, part.shape[1], past, part.shape[3])
        feeds.append(feed)
    return Subject(module, feeds)


def translator(kind: str) -> Subject:
    feeds = [
        tokens(batch, length) | {f"decoder_{k}": v for k, v in tokens(batch, length - 2).items()}
        for batch, length in SIZES
    ]
    return Subject(network(kind, "AutoModelForSeq2SeqLM", use_cache=False), feeds)


def seer(kind: str, sides: tuple[int, ...] = (32, 32, 32), **changes: Any) -> Subject:
    feeds = [
        {"pixel_values": torch.randn(batch, 3, side, side)}
        for (batch, _), side in zip(SIZES, sides, strict=True)
    ]
    return Subject(network(kind, **changes), feeds)


def listener(kind: str, **changes: Any) -> Subject:
    feeds = [{"input_values": torch.randn(batch, 400 * length)} for batch, length in SIZES]
    return Subject(network(kind, conv_dim=[16] * 7, **changes), feeds)


PATCHES = {"image_size": 32, "patch_size": 8}
ENCODERS = (
    "albert bert convbert deberta deberta-v2 distilbert electra esm mobilebert modernbert mpnet "
    "roberta roformer squeezebert xlm xlnet clip_text_model"
)
DECODERS = (
    "bloom codegen cohere falcon gemma gemma2 gpt2 gpt_bigcode gpt_neox gptj granite llama mistral "
    "mixtral mpt olmo2 opt phi phi3 qwen2 qwen3 stablelm starcoder2"
)
SUBJECTS: dict[str, Callable[[], Subject]] = {
    **{kind: partial(encoder, kind) for kind in ENCODERS.split()},
    **{kind: partial(decoder, kind) for kind in DECODERS.split()},
    **{kind: partial(translator, kind) for kind in ("bart", "m2m_100", "pegasus", "t5")},
    **{kind: partial(seer, kind, **PATCHES) for kind in ("beit", "clip_vision_model", "vit")},
    **{kind: partial(listener, kind) for kind in ("hubert", "wav2vec2", "wavlm")},
    "bert_eager": partial(encoder, "bert", attention="eager"),
    "gpt2_eager": partial(decoder, "gpt2", attention="eager"),
    "llama_eager": partial(decoder, "llama", attention="eager"),
    "dinov2": partial(seer, "dinov2", (32, 48, 24), **PATCHES),
    "segformer": partial(seer, "segformer", (64, 96, 32), num_attention_heads=[1, 2, 5, 8]),
    "siglip_vision_model": partial(seer, "siglip_vision_model", **PATCHES),
    "swin": partial(
        seer, "swin", image_size=32, embed_dim=16, depths=[2, 2], num_heads=[2, 4], window_size=4
    ),
}
