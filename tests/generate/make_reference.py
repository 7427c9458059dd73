#!/usr/bin/env python3
"""Write reference.json: what transformers computes in float32 for the default model of `generate`.

Needs torch and transformers. The tests need only the file that this writes.
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# A position has 49,152 logits. The file keeps the largest few, an even sample, and the log-sum-exp of all.
LARGEST = 8
STRIDE = 2048


@dataclass
class Case:
    prompt: str
    tokens: int
    raw: bool = True


LONG_PROMPT = (
    "The lighthouse stood on a ledge of black rock, two miles from the harbour. Its keeper rose at five, trimmed "
    "the wick, polished the lens and wrote the weather in a book. In the winter of 1887 a storm lasted for 11 days, "
    "and no boat could land. He ate biscuits and salt fish, and counted the oil: 40 gallons, then 31, then 19. "
    "On the ninth night a pane broke, and he held a mattress against the frame until dawn, so that the flame "
    "would not go out. Three ships passed in those hours, and none of them knew. When the sea fell, the supply "
    "boat came with bread, oil and a letter from the board, which said that"
)

# The first case also has its logits recorded.
CASES = [
    Case("The capital of Japan is", 16),
    Case("日本の首都は", 8),
    Case("Say hello.", 24, raw=False),
    Case("Once upon a time", 48),
    Case("def fibonacci(n):\n    ", 32),
    Case("1, 1, 2, 3, 5, 8, 13,", 24),
    Case("Привет! Столица России —", 24),
    Case("Où est la bibliothèque ? Ça dépend,", 24),
    Case("Fruit emoji: 🍎🍌🍇🍎🍌🍇", 17),
    Case("  two spaces,\ta tab\r\nand a trailing space ", 16),
    Case("A", 16),
    Case(LONG_PROMPT, 48),
    Case("What is the capital of France?", 32, raw=False),
    Case("Explain in one sentence why the sky is blue. ☀️", 64, raw=False),
]


def summarize(logits: torch.Tensor) -> dict[str, object]:
    """Reduce one position's logits to what the file keeps."""
    ids = sorted({*logits.topk(LARGEST).indices.tolist(), *range(0, len(logits), STRIDE)})
    return {
        "ids": ids,
        "values": [round(value, 5) for value in logits[ids].tolist()],
        "log_sum_exp": round(logits.double().logsumexp(0).item(), 5),
    }


def continue_case(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, case: Case
) -> tuple[list[int], list[int]]:
    """Return the ids of the prompt and of its greedy continuation."""
    if case.raw:
        inputs = tokenizer(case.prompt, return_tensors="pt")
    else:
        messages = [{"role": "user", "content": case.prompt}]
        inputs = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
    prompt = inputs["input_ids"][0].tolist()
    output = model.generate(**inputs, max_new_tokens=case.tokens, do_sample=False)
    return prompt, output[0, len(prompt) :].tolist()


def json_rows(rows: list[dict[str, object]]) -> str:
    """Format a JSON array with one row on each line."""
    return "[\n" + ",\n".join(json.dumps(row, ensure_ascii=False) for row in rows) + "\n]"


def main() -> None:
    torch.set_grad_enabled(False)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    cases: list[dict[str, object]] = []
    logits: list[dict[str, object]] = []
    for case in CASES:
        prompt, continuation = continue_case(model, tokenizer, case)
        text = tokenizer.decode(continuation, skip_special_tokens=True)
        cases.append({**asdict(case), "prompt_ids": prompt, "continuation_ids": continuation, "text": text})
        if not logits:
            logits = [summarize(row) for row in model(torch.tensor([prompt + continuation[:-1]])).logits[0]]
    contents = f'{{\n"cases": {json_rows(cases)},\n"logits": {json_rows(logits)}\n}}\n'
    Path(__file__).with_name("reference.json").write_text(contents, encoding="utf-8")


if __name__ == "__main__":
    main()
