"""architectures.py JOB DTYPE BACKEND [NAME...]: runs tiny random models of many kinds.

JOB is `infer` or `train`, and BACKEND is one of torch.compile's, or `none`. Each model gets a line
with a hash of its results and the number of its graphs and graph breaks.
"""

import hashlib
import logging
import sys
import warnings

import timm
import torch
import transformers as hf
from torch._dynamo.utils import counters
from torch.utils._pytree import tree_map_only

warnings.simplefilter("ignore")
logging.disable(logging.CRITICAL)

TOKENS = dict(vocab_size=64, pad_token_id=0, bos_token_id=1, eos_token_id=2)
ENCODER = dict(hidden_size=32, num_hidden_layers=2, num_attention_heads=4, intermediate_size=32)
DECODER = dict(ENCODER, num_key_value_heads=2, head_dim=8)
BART = dict(
    d_model=32,
    encoder_layers=1,
    decoder_layers=1,
    encoder_attention_heads=2,
    decoder_attention_heads=2,
    encoder_ffn_dim=32,
    decoder_ffn_dim=32,
)
T5 = dict(
    d_model=32,
    d_kv=8,
    d_ff=32,
    num_layers=2,
    num_decoder_layers=2,
    num_heads=2,
    decoder_start_token_id=0,
)
CONV = dict(
    conv_dim=(8, 8),
    conv_stride=(5, 2),
    conv_kernel=(10, 3),
    num_conv_pos_embeddings=8,
    num_conv_pos_embedding_groups=2,
    mask_time_length=2,
)
MOE = dict(num_experts_per_tok=2, output_router_logits=True)


def padding(length, kept):
    return (torch.arange(length) < torch.tensor([[length], [kept]])).long()


def text(left=False):
    mask = padding(16, 9).flip(1) if left else padding(16, 9)
    ids = torch.randint(3, 64, (2, 16)) * mask
    return dict(input_ids=ids, attention_mask=mask, labels=ids.masked_fill(mask == 0, -100))


def waveform():
    return dict(
        input_values=torch.randn(2, 400),
        attention_mask=padding(400, 300),
        labels=torch.randint(3, 64, (2, 4)),
    )


def spectrogram(*shape, frames):
    return dict(
        input_features=torch.randn(2, *shape),
        attention_mask=padding(frames, frames - 8),
        labels=torch.randint(3, 64, (2, 4)),
    )


def boxes(masked=True):
    labels = [
        dict(class_labels=torch.tensor([0, 1]), boxes=torch.rand(2, 4) * 0.3 + 0.2)
        for _ in range(2)
    ]
    mask = dict(pixel_mask=padding(64, 40)[:, None].expand(2, 64, 64)) if masked else {}
    return dict(pixel_values=torch.randn(2, 3, 64, 64), labels=labels, **mask)


def resnet(*stages):
    return hf.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16, 16, 32], depths=[1] * 4, out_indices=list(stages)
    )


def auto(head, kind, inputs, **config):
    return kind, lambda: (
        getattr(hf, "AutoModelFor" + head).from_config(hf.AutoConfig.for_model(kind, **config)),
        inputs(),
    )


def causal(kind, base=DECODER, **config):
    return auto("CausalLM", kind, lambda: text(left=True), **{**TOKENS, **base, **config})


def masked(kind, **config):
    return auto("MaskedLM", kind, text, **{**TOKENS, **ENCODER, **config})


def seq2seq(kind, base, **config):
    return auto("Seq2SeqLM", kind, text, **{**TOKENS, **base, **config})


def vision(name, size=64, **config):
    return name, lambda: (
        timm.create_model(name, num_classes=4, **config),
        dict(x=torch.randn(2, 3, size, size)),
    )


CASES = dict(
    [
        seq2seq(
            "longt5",
            T5,
            local_radius=3,
            global_block_size=4,
            encoder_attention_type="transient-global",
        ),
        seq2seq(
            "switch_transformers",
            T5,
            num_experts=4,
            expert_capacity=4,
            num_sparse_encoder_layers=1,
            num_sparse_decoder_layers=1,
        ),
        seq2seq("led", BART, attention_window=4),
        seq2seq("pegasus_x", BART, block_size=4, num_global_tokens=2),
        seq2seq("nllb-moe", BART, num_experts=4, encoder_sparse_step=1, decoder_sparse_step=1),
        seq2seq(
            "prophetnet",
            {},
            hidden_size=32,
            encoder_ffn_dim=32,
            decoder_ffn_dim=32,
            num_encoder_layers=1,
            num_decoder_layers=1,
            num_encoder_attention_heads=2,
            num_decoder_attention_heads=2,
        ),
        causal("mixtral", num_local_experts=4, sliding_window=4, **MOE),
        causal("phimoe", num_local_experts=4, **MOE),
        causal("gpt_oss", num_local_experts=4, sliding_window=4, **MOE),
        causal(
            "deepseek_v3",
            ENCODER,
            num_key_value_heads=4,
            n_routed_experts=4,
            num_experts_per_tok=2,
            n_group=2,
            topk_group=1,
            first_k_dense_replace=1,
            moe_intermediate_size=16,
            kv_lora_rank=8,
            q_lora_rank=8,
            qk_rope_head_dim=4,
            qk_nope_head_dim=4,
            v_head_dim=8,
        ),
        causal("mamba", {}, hidden_size=16, num_hidden_layers=2, state_size=4),
        causal(
            "mamba2",
            {},
            hidden_size=16,
            num_hidden_layers=2,
            state_size=4,
            num_heads=4,
            head_dim=8,
            n_groups=1,
            chunk_size=8,
        ),
        causal(
            "jamba",
            attn_layer_period=2,
            attn_layer_offset=1,
            num_experts=4,
            use_mamba_kernels=False,
            mamba_d_state=4,
            **MOE,
        ),
        causal(
            "qwen3_next",
            layer_types=["linear_attention", "full_attention"],
            num_experts=4,
            num_experts_per_tok=2,
            moe_intermediate_size=16,
            shared_expert_intermediate_size=16,
            linear_key_head_dim=8,
            linear_value_head_dim=8,
            linear_num_key_heads=2,
            linear_num_value_heads=2,
        ),
        causal("rwkv", {}, hidden_size=16, num_hidden_layers=2),
        causal("recurrent_gemma", num_hidden_layers=3, lru_width=32, attention_window_size=4),
        causal("gemma2", sliding_window=4),
        causal("bloom", {}, hidden_size=32, n_layer=2, n_head=4),
        causal("xlnet", {}, d_model=32, n_layer=2, n_head=4, d_inner=32, d_head=8),
        masked("longformer", attention_window=4),
        masked("modernbert", local_attention=4),
        masked(
            "deberta-v2", relative_attention=True, position_buckets=8, pos_att_type=["p2c", "c2p"]
        ),
        masked("fnet"),
        auto("CTC", "wavlm", waveform, **TOKENS, **ENCODER, **CONV),
        auto("CTC", "wav2vec2-conformer", waveform, **TOKENS, **ENCODER, **CONV),
        auto(
            "SpeechSeq2Seq",
            "speech_to_text",
            lambda: spectrogram(32, 8, frames=32),
            vocab_size=64,
            input_feat_per_channel=8,
            conv_channels=16,
            **BART,
        ),
        auto("ObjectDetection", "detr", boxes, backbone_config=resnet(4), num_queries=5, **BART),
        auto(
            "ObjectDetection",
            "deformable_detr",
            boxes,
            backbone_config=resnet(2, 3),
            num_feature_levels=2,
            num_queries=5,
            two_stage=True,
            with_box_refine=True,
            two_stage_num_proposals=5,
            **BART,
        ),
        auto(
            "ObjectDetection",
            "rt_detr",
            boxes,
            backbone_config=resnet(2, 3, 4),
            encoder_in_channels=[16, 16, 32],
            encoder_hidden_dim=32,
            decoder_in_channels=[32] * 3,
            num_queries=5,
            num_denoising=4,
            **BART,
        ),
        auto(
            "ObjectDetection",
            "yolos",
            lambda: boxes(masked=False),
            image_size=[64, 64],
            num_detection_tokens=5,
            **ENCODER,
        ),
        vision(
            "swinv2_tiny_window8_256",
            img_size=64,
            embed_dim=8,
            depths=(2, 2),
            num_heads=(1, 2),
            window_size=4,
        ),
        vision("xcit_nano_12_p16_224", depth=1),
        vision("convnextv2_atto", depths=(1, 1, 1, 1), dims=(8, 8, 16, 16)),
        vision("efficientvit_b0"),
        vision("mobilevitv2_050"),
        vision("test_nfnet"),
    ]
)


def infer(model, inputs):
    with torch.no_grad():
        output = model.eval()(**inputs)
    return [output if torch.is_tensor(output) else output.logits]


def train(model, inputs):
    optimizer, losses = torch.optim.AdamW(model.train().parameters(), 1e-3), []
    for _ in range(2):
        output = model(**inputs)
        losses.append(output.square().mean() if torch.is_tensor(output) else output.loss)
        losses[-1].backward()
        optimizer.step()
        optimizer.zero_grad()
    return [*losses, *model.state_dict().values()]


def describe(build, job, dtype, backend):
    hf.set_seed(0)
    torch._dynamo.reset()
    counters.clear()
    model, inputs = build()
    inputs = tree_map_only(
        torch.Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, inputs
    )
    model = (
        model.to(dtype) if backend == "none" else torch.compile(model.to(dtype), backend=backend)
    )
    try:
        results = job(model, inputs)
    except Exception as error:  # Not every op has a kernel for 16 bits.
        return f"fails: {error!r:.100}"
    values = b"".join(x.detach().double().numpy().tobytes() for x in results)
    compiled = counters["stats"]["unique_graphs"], sum(counters["graph_break"].values())
    return f"{hashlib.sha256(values).hexdigest()[:16]} {compiled}"


job, dtype, backend, *names = sys.argv[1:]
for name in names or CASES:
    print(name, describe(CASES[name], globals()[job], getattr(torch, dtype), backend), flush=True)
