"""What a run has used: tokens, parameters and arithmetic. A scaling law is stated in these."""

from torch import nn
from transformers import PreTrainedModel

from minitf_train.data.batches import Dataset, Inputs, fixed_batches
from minitf_train.data.packing import count_examples

COUNTED_EXAMPLES, COUNTED_BATCHES = 5000, 50


def usage(model: PreTrainedModel, train: Dataset, examples_seen: int, is_lora: bool) -> dict[str, int]:
    """Tokens and FLOPs are those of an average example, times the examples that the run has seen."""
    batches = fixed_batches(train.sample(COUNTED_EXAMPLES))[:COUNTED_BATCHES]
    flops = sum(step_flops(model, train.collate(rows), is_lora) for rows in batches)
    return {
        "tokens_seen": round(examples_seen * train.size() / len(train)),
        "non_embedding_parameters": non_embedding_parameters(model),
        "flops": round(examples_seen * flops / sum(map(count_examples, batches))),
    }


def non_embedding_parameters(model: PreTrainedModel) -> int:
    """The tables of tokens and positions grow with the vocabulary, and say little of what a model can do."""
    tables = ("embed_tokens", "lm_head", "positions")
    return sum(weight.numel() for name, weight in model.named_parameters() if not any(each in name for each in tables))


def step_flops(model: PreTrainedModel, inputs: Inputs, is_lora: bool = False) -> int:
    """The multiplications and additions in the matrix products of one batch, forwards and backwards.

    A weight costs 2 for each token on the way forward, and 4 on the way back: 2 for its input's gradient, and 2 for its
    own, unless it is frozen. The output layer counts in full, even where the sampled softmax scores only part of it.
    """
    config = model.config
    rows, source = inputs["input_ids"].shape
    target = inputs.get("decoder_input_ids", inputs["input_ids"]).shape[1]

    flops = 0
    for name, layer in model.named_modules():
        if isinstance(layer, nn.Linear):
            reads_source = any(part in name for part in ("encoder.", "cross_attn.k_proj", "cross_attn.v_proj"))
            is_frozen = is_lora and "lora_" not in name
            tokens = rows * (source if reads_source else target)
            flops += (4 if is_frozen else 6) * tokens * layer.in_features * layer.out_features

    pairs = config.num_hidden_layers * target * target  # of a query and a key
    if config.is_encoder_decoder:
        pairs += config.encoder_layers * source * source + config.decoder_layers * target * source
    return flops + 12 * rows * pairs * config.num_attention_heads * config.head_dim  # for the scores, and the values
