"""The adapter inside small models, against the same models run without a cache."""

import copy

import pytest
import torch
from torch.testing import assert_close
from transformers import GPT2Config, GPT2LMHeadModel, LlamaConfig, LlamaForCausalLM

from memmods.adapter import MemoryAdapter

SIZES = {"vocab_size": 30, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
TOKENS = {"bos_token_id": 1, "eos_token_id": None, "pad_token_id": 0}


class MemoryGPT2(GPT2LMHeadModel):
    def __init__(self, config):
        super().__init__(config)
        self.adapter = MemoryAdapter(self, 8, slots=6, slot_size=8, chunk_size=3)
        self.post_init()


@pytest.fixture(params=["gpt2", "llama"])
def model(request):
    if request.param == "gpt2":
        model = MemoryGPT2(GPT2Config(**SIZES, **TOKENS))
    else:
        model = LlamaForCausalLM(LlamaConfig(**SIZES, **TOKENS, intermediate_size=16))
        model.adapter = MemoryAdapter(model, 8, slots=6, slot_size=8, chunk_size=None)
    torch.nn.init.normal_(model.adapter.memory.merge[2].weight, std=10)
    return model.eval().requires_grad_(False)


@pytest.mark.parametrize("beams", [1, 3])
def test_cached_generation_equals_rereading_the_whole_text(model, beams):
    ids = torch.randint(2, 30, (2, 5))
    options = {"max_new_tokens": 8, "num_beams": beams, "num_return_sequences": beams}
    options |= {"return_dict_in_generate": True, "output_logits": True}
    cached, reread = (model.generate(ids, use_cache=use, **options) for use in (True, False))
    assert torch.equal(cached.sequences, reread.sequences)
    assert_close(cached.logits, reread.logits, atol=1e-4, rtol=1e-3)


def test_left_padding_changes_nothing(model):
    ids = torch.randint(2, 30, (1, 5))
    padded = torch.nn.functional.pad(ids, (4, 0))
    options = {"max_new_tokens": 5, "return_dict_in_generate": True, "output_logits": True}
    found = model.generate(padded, attention_mask=padded > 0, **options)
    assert_close(found.logits, model.generate(ids, **options).logits, atol=1e-4, rtol=1e-3)


def test_a_new_window_keeps_the_memory_and_nothing_else(model):
    early, late = torch.randint(2, 30, (2, 2, 7))
    cache = model(early).cache
    bare = copy.deepcopy(model)
    bare.adapter.reset_parameters()
    hidden = torch.cat([bare.base_model(ids).last_hidden_state for ids in (early, late)], 1)
    expected, _ = model.adapter(model.get_input_embeddings()(torch.cat([early, late], 1)), hidden)
    expected = model.lm_head(expected[:, 7:])
    start = model.adapter.forget_attention
    assert_close(model(late, cache=start(cache)).logits, expected, atol=1e-4, rtol=1e-3)
    beams = model.generate(late, cache=start(cache), num_beams=2, max_new_tokens=1)
    assert torch.equal(beams[:, -1], expected[:, -1].argmax(1))


def test_a_new_adapter_changes_nothing_and_a_trained_one_is_saved(tmp_path):
    plain, ids = GPT2LMHeadModel(GPT2Config(**SIZES, **TOKENS)).eval(), torch.randint(30, (2, 9))
    plain.save_pretrained(tmp_path / "plain")
    model = MemoryGPT2.from_pretrained(tmp_path / "plain")
    assert torch.equal(model(ids).logits, plain(ids).logits)
    optimiser = torch.optim.Adam(model.adapter.parameters(), 0.03)
    for _ in range(10):
        optimiser.zero_grad()
        model(ids, labels=ids).loss.backward()
        optimiser.step()
    assert model(ids, labels=ids).loss < plain(ids, labels=ids).loss - 0.1
    model.save_pretrained(tmp_path / "adapted")
    assert torch.equal(
        MemoryGPT2.from_pretrained(tmp_path / "adapted")(ids).logits, model(ids).logits
    )


def test_what_a_memory_cannot_follow_is_refused(model):
    ids = torch.randint(2, 30, (1, 5))
    with pytest.raises(ValueError, match="take back"):
        model(ids).cache.crop(-1)
    with pytest.raises(ValueError, match="tell padding"):
        model(ids, attention_mask=torch.zeros(1, 1, 5, 5))
