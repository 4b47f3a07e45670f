"""For vllm.bats: `save_model FOLDER` makes a small model; `complete SOCKET` asks a server."""

import sys

VOCABULARY = 2048


def save_model(folder):
    import tokenizers
    import torch
    import transformers

    torch.manual_seed(1)
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=1024,
        intermediate_size=2048,
        num_hidden_layers=4,
        num_attention_heads=8,
        initializer_range=0.1,
    )
    transformers.LlamaForCausalLM(config).bfloat16().save_pretrained(folder)
    words = tokenizers.models.WordLevel({f"w{at}": at for at in range(VOCABULARY)}, "w0")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(words))
    tokenizer.save_pretrained(folder)


def complete(socket):
    import httpx

    request = {"prompt": [5, 6, 7], "max_tokens": 24, "temperature": 0, "ignore_eos": True}
    with httpx.Client(transport=httpx.HTTPTransport(uds=socket, retries=5), timeout=120) as client:
        answer = client.post("http://localhost/v1/completions", json=request)
    print(answer.raise_for_status().json()["choices"][0]["text"])


if __name__ == "__main__":
    {"save_model": save_model, "complete": complete}[sys.argv[1]](sys.argv[2])
