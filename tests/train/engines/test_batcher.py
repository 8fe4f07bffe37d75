import random

import pytest
import torch
import transformers

from rewards.errors import UserError
from train.engines.embedded.batcher import Batcher, Generation
from train.engines.embedded.weights import load_model

SIZES = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "head_dim": 8}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.3}
FAMILIES = {
    "llama": {},
    "qwen3": {},
    "mistral": {"sliding_window": 9},
    "gemma2": {"sliding_window": 9, "attn_logit_softcapping": 2.0},
}


def models(folder, family="llama", seed=0):
    """The engine's model, and the same weights under transformers' plainest attention."""
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(family, **SIZES, **HEADS, **FAMILIES[family])
    reference = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    reference.save_pretrained(folder / str(seed))
    return load_model(str(folder / str(seed)), torch.float32).cpu(), reference


def request(tokens, seed=0, max_tokens=5, temperature=1.0, salt="a", stop_ids=()):
    return Generation(list(tokens), max_tokens, stop_ids, temperature, 3, salt, random.Random(seed))


def finish(batcher, *requests):
    batcher.waiting.extend(requests)
    while batcher.waiting or batcher.running:
        batcher.step()


def assert_logprobs_are_the_models(generation, reference):
    count = len(generation.logprobs)
    with torch.no_grad():
        logits = reference(torch.tensor([generation.tokens])).logits[0, -count - 1 : -1]
    expected = (logits / generation.temperature).log_softmax(-1)
    assert generation.logprobs == pytest.approx(expected[range(count), generation.tokens[-count:]].tolist(), abs=1e-4)
    for top, row in zip(generation.top_logprobs, expected, strict=True):
        assert sorted(top.values())[-3:] == pytest.approx(row.sort().values[-3:].tolist(), abs=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seed", range(3))
def test_requests_that_join_leave_and_share_prefixes_get_true_logprobs(tmp_path, family, seed):
    model, reference = models(tmp_path, family)
    rng, batcher, requests = random.Random(seed), Batcher(model), []
    for _ in range(40):
        for _ in range(rng.choice([0, 0, 1, 4])):
            start = rng.choice(requests).tokens[: rng.randint(0, 200)] if requests else []
            prompt = start + rng.choices(range(1, 50), k=rng.choice([0, 1, 30, 90])) or [1]
            requests.append(request(prompt, rng.random(), rng.randint(1, 30), rng.choice([0.6, 1]), stop_ids={7}))
            batcher.waiting.append(requests[-1])
        if batcher.running and rng.random() < 0.1:
            rng.choice(batcher.running).finish_reason = "abort"
        batcher.step()
    finish(batcher)
    for generation in requests:
        assert generation.finish_reason
        assert 7 not in generation.tokens[-len(generation.logprobs) : -1]
        assert_logprobs_are_the_models(generation, reference)


def test_a_group_computes_its_prompt_once(tmp_path):
    model, computed = models(tmp_path)[0], []
    model.register_forward_pre_hook(
        lambda _, __, kwargs: computed.append(kwargs["input_ids"].numel()), with_kwargs=True
    )
    finish(Batcher(model), *(request(range(1, 41), seed, max_tokens=5) for seed in range(8)))
    assert sum(computed) == 39 + 8 * 5
    assert len(computed) == 6


def test_a_new_salt_never_reuses_the_old_weights_prefix(tmp_path):
    batcher = Batcher(models(tmp_path)[0])
    batcher.waiting.append(request(range(1, 41), max_tokens=20))
    batcher.step()
    updated, reference = models(tmp_path, seed=1)
    batcher.replace_model(updated)
    after = request(range(1, 41), salt="b")
    finish(batcher, after)
    assert_logprobs_are_the_models(after, reference)


def test_tokens_are_drawn_with_the_probabilities_that_are_reported(tmp_path):
    model, reference = models(tmp_path)
    draws = [request([1, 2], seed, max_tokens=1, temperature=0.7) for seed in range(3000)]
    finish(Batcher(model), *draws)
    seen = torch.tensor([draw.tokens[-1] for draw in draws]).bincount(minlength=50) / len(draws)
    expected = (reference(torch.tensor([[1, 2]])).logits[0, -1] / 0.7).softmax(-1)
    assert (seen - expected).abs().max() < 0.03


def test_a_model_with_recurrent_layers_is_refused(tmp_path):
    config = transformers.AutoConfig.for_model("lfm2", **SIZES, **HEADS, layer_types=["conv", "full_attention"])
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
    with pytest.raises(UserError, match="with vLLM"):
        load_model(str(tmp_path), torch.float32)
