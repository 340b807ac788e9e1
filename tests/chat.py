"""Small tokenizers with chat templates of the usual kinds, and conversations for them."""

import functools

import tokenizers
import transformers
from tokenizers import decoders, models, pre_tokenizers, trainers

import asrdata as ad
from tests.corpus import wav

AUDIO, RATE = "<audio>", 12.5
SPECIALS = ["<pad>", "<s>", "</s>", "<|start|>", "<|end|>", "<|head|>"]
TEXT = "the user says hello and the assistant says good morning to the system, what is said in this clip?"
TEMPLATES = {
    "chatml": (
        "{% if messages[0].role != 'system' %}<|start|>system\nBe brief.<|end|>\n{% endif %}"
        "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
    ),
    "trimming": (
        "<s>{% for m in messages %}<|start|>{{ m.role }}<|head|>\n\n{{ m.content | trim }}<|end|>{% endfor %}"
    ),
    "brackets": (
        "{% for m in messages %}{% if m.role == 'assistant' %} {{ m.content.strip() }} </s>"
        "{% else %}<s>[INST] {{ m.content.strip() }} [/INST]{% endif %}{% endfor %}"
    ),
    "plain": "{% for m in messages %}{{ m.role | title }}: {{ m.content }}{{ '\\n' }}{% endfor %}",
    "marked": (
        "{% for m in messages %}<|start|>{{ m.role }}<|head|>{% if m.role == 'assistant' %}{% generation %}"
        "{{ m.content }}<|end|>{% endgeneration %}{% else %}{{ m.content }}<|end|>{% endif %}{% endfor %}"
    ),
}


@functools.cache
def _backend(kind):
    backend = tokenizers.Tokenizer(models.BPE())
    alphabet = [chr(number) for number in (10, *range(32, 127))] + list("é你好▁")
    if kind == "bytes":
        backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
        backend.post_processor, alphabet = tokenizers.processors.ByteLevel(), pre_tokenizers.ByteLevel.alphabet()
    else:
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        backend.decoder = decoders.Metaspace(prepend_scheme="never")
    trainer = trainers.BpeTrainer(
        vocab_size=330, special_tokens=SPECIALS, initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator([TEXT], trainer)
    return backend.to_str()


def make_tokenizer(template="chatml", kind="bytes"):
    backend = tokenizers.Tokenizer.from_str(_backend(kind))
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, chat_template=TEMPLATES.get(template, template)
    )
    tokenizer.add_tokens([AUDIO])
    return tokenizer


def chat_template(tokenizer=None):
    return ad.ChatTemplate(tokenizer or make_tokenizer(), AUDIO, RATE)


def clip(name, seconds, **more):
    return ad.Sample(name, source=wav(seconds, name), **{"duration": seconds} | more)


def talk(name, *turns):
    """Each turn is its parts, and the user begins."""
    roles = ("user", "assistant") * len(turns)
    parts = ([each] if isinstance(each, str) else each for each in turns)
    return ad.Sample(name, turns=list(map(ad.Turn, roles, parts)))


def varied(count):
    """Conversations with no, one or two clips."""
    clips = ([clip(f"{n}.{k}", 0.05 + (n * 7 + k) % 11 / 20) for k in range(n % 3)] for n in range(count))
    return [talk(f"{n}", [f"what is said {n}", *own], "good morning " * (1 + n % 5)) for n, own in enumerate(clips)]
