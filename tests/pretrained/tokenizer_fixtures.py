"""Writes tests/fixtures/tokenizers: small tokenizers, trained here, and the peers' answers.

It needs the packages tokenizers, transformers and jinja2, and the model hub. The trainers break
ties at random, so each run writes other vocabularies.
"""

import json
from pathlib import Path
from typing import Any

from tokenizer_cases import CHAT_MODEL, FIXTURES, MODELS, checksum, download
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre
from transformers import PreTrainedTokenizerFast

TEXTS = [
    "",
    "The cat sat on the mat, and the other cat didn't. It's THERE'S, isn't it?",
    " a   run of  spaces\tand\t\ttabs \r\n\r\n  \n and a tail   ",
    "no\u00a0break\u2003em\u3000wide\u2028line\u0085next \u180e\u180e zero\u200bwidth\ufeff",
    "Crème brûlée in İstanbul, Straße, ΟΔΟΣ; cre\u0300me and q\u0307\u0323 \u212b ﬁne ①",
    "Кошка спит. القطة نائمة. बिल्ली सो रही है। แมวหลับ",
    "猫が寝ている。猫在睡觉。고양이 \u1100\u1161\u11a8 가\u11a7 \U00020000",
    "😀 👩\u200d👩\u200d👧 🇳🇴 👍🏽 ❤\ufe0f",
    'for (int i = 0; i < 12345; ++i) {\n    sum += a[i] * 3.14;  // $x_y^2 | "z"\n}\n',
    "1234567 ٣٤٥ ½ x² 2024-01-02",
    "nul\x00 bell\x07 tab\x0b del\x7f lost\ufffd private\ue000",
    "a" * 101 + " " + "the" * 9,
    "<|im_start|>user\nhi<|im_end|> [CLS] [SEP][MASK] <s> a  <mask>  b</s><|endoftext|>",
    "cat cats bobcat _cat cat. CAT Kitten KITTEN <l>  <r>  <l> <r>x <long> <longer>    x",
]
CONVERSATIONS = [
    [{"role": "user", "content": "Where is the cat?"}],
    [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "\n\n  Crème 😀 1234  \n"},
        {"role": "assistant", "content": ""},
        {"role": "system", "content": "Be briefer."},
        {"role": "user", "content": "Why?"},
    ],
]

# Words with one leading symbol, digits in threes, and line ends apart, as newer models cut them.
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
MARKERS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
BERT_TOKENS = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "[MASK]"]

TURN = "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>' + '\\n' }}"
PROMPT = "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
DEFAULT_TURN = '{{ "<|im_start|>system\nYou\'re a cat.<|im_end|>\n" }}'
TEMPLATES = {
    "plain": "{% for message in messages %}" + TURN + "{% endfor %}" + PROMPT,
    "default_in_loop": f"""\
{{% if not add_generation_prompt is defined %}}{{% set add_generation_prompt = false %}}\
{{% endif %}}
{{% for message in messages %}}
  {{% if loop.first and messages[0]['role'] != 'system' %}}{DEFAULT_TURN}{{% endif %}}
{TURN}{{% endfor %}}
{PROMPT}
""",
    "with_tools": f"""\
{{%- if tools %}}
  {{%- for tool in tools %}} Tool: {{{{ tool | tojson }}}} {{{{ '%}}' }}}} {{%- endfor %}}
{{%- else %}}
  {{%- if messages[0].role == "system" %}}
    {{{{- '<|im_start|>system\\n' + messages[0].content + '<|im_end|>\\n' -}}}}
  {{%- else %}}{DEFAULT_TURN}{{%- endif %}}
{{%- endif %}}
{{%- for message in messages %}}
  {{%- if (message.role == "user") or (message.role == "system" and not loop.first)
      or (message.role == "assistant" and not message.tool_calls) %}}{TURN}
  {{%- elif message.role == "tool" %}}{{% if loop.last %}}Result{{% else %}}More{{% endif %}}
  {{%- endif %}}
{{%- endfor %}}{PROMPT}""",
}


def trained_bpe(model: Any = None, whole_alphabet: bool = True, **parts: Any) -> Any:
    tokenizer = Tokenizer(model or models.BPE())
    plain = {
        "pre_tokenizer": pre.ByteLevel(add_prefix_space=False),
        "decoder": decoders.ByteLevel(),
    }
    for name, part in (plain | parts).items():
        setattr(tokenizer, name, part)
    trainer = trainers.BpeTrainer(
        vocab_size=420,
        special_tokens=MARKERS,
        initial_alphabet=pre.ByteLevel.alphabet() if whole_alphabet else [],
        show_progress=False,
    )
    tokenizer.train_from_iterator(TEXTS if whole_alphabet else TEXTS[:5], trainer)
    return tokenizer


def trained_word_piece(**parts: Any) -> Any:
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    plain = {"pre_tokenizer": pre.BertPreTokenizer(), "decoder": decoders.WordPiece()}
    for name, part in (plain | parts).items():
        setattr(tokenizer, name, part)
    trainer = trainers.WordPieceTrainer(
        vocab_size=340, special_tokens=BERT_TOKENS, show_progress=False
    )
    # Emoji are left out, so that some words are unknown.
    tokenizer.train_from_iterator([text for text in TEXTS if "😀" not in text], trainer)
    return tokenizer


def with_added_tokens(tokenizer: Any) -> Any:
    tokenizer.add_special_tokens([AddedToken("<mask>", lstrip=True, normalized=True)])
    tokenizer.add_tokens(
        [
            AddedToken("cat", single_word=True, normalized=False),
            AddedToken("Kitten", normalized=True),
            AddedToken("<l>", lstrip=True, normalized=False),
            AddedToken("<r>", rstrip=True, normalized=False),
            *["<long", "<longer>", "    ", "猫"],
        ]
    )
    return tokenizer


def small_tokenizers() -> dict[str, dict[str, Any]]:
    """The content of each tokenizer.json."""
    bytes_alone = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    begin = processors.TemplateProcessing("<|endoftext|> $A", special_tokens=[(MARKERS[0], 0)])
    around = processors.TemplateProcessing(
        "[CLS] $A [SEP]", special_tokens=[("[CLS]", 1), ("[SEP]", 2)]
    )
    uncased = trained_word_piece(normalizer=norm.BertNormalizer(), post_processor=around)
    uncased.enable_truncation(16)
    uncased.enable_padding(length=16, pad_id=3)
    tokenizers = {
        "gpt2": trained_bpe(post_processor=processors.ByteLevel()),
        "digits": trained_bpe(
            whole_alphabet=False,
            pre_tokenizer=pre.Sequence([pre.Digits(True), pre.ByteLevel(add_prefix_space=False)]),
        ),
        "split": trained_bpe(
            models.BPE(ignore_merges=True),
            normalizer=norm.NFC(),
            pre_tokenizer=pre.Sequence([pre.Split(Regex(WORDS), "isolated"), bytes_alone]),
            post_processor=processors.Sequence([processors.ByteLevel(), begin]),
        ),
        "roberta": with_added_tokens(
            trained_bpe(
                pre_tokenizer=pre.ByteLevel(add_prefix_space=True),
                post_processor=processors.RobertaProcessing((MARKERS[2], 2), (MARKERS[1], 1)),
            )
        ),
        "unknown_bytes": trained_bpe(
            models.BPE(unk_token=MARKERS[0], fuse_unk=True),
            whole_alphabet=False,
            normalizer=norm.NFKC(),
            pre_tokenizer=pre.Sequence(
                [pre.Split(Regex(r"\s?\S+"), "removed", invert=True), bytes_alone, pre.Digits()]
            ),
        ),
        "uncased": with_added_tokens(uncased),
        "cased": trained_word_piece(
            normalizer=norm.BertNormalizer(lowercase=False),
            post_processor=processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1)),
            decoder=decoders.WordPiece(cleanup=False),
        ),
        "words": trained_word_piece(
            normalizer=norm.Sequence([norm.NFKD(), norm.StripAccents(), norm.Lowercase()]),
            pre_tokenizer=pre.Whitespace(),
            decoder=None,
        ),
        "punctuation": trained_word_piece(
            normalizer=norm.Sequence([norm.Lowercase(), norm.NFD()]),
            pre_tokenizer=pre.Sequence(
                [pre.WhitespaceSplit(), pre.Split("+", "removed"), pre.Punctuation()]
            ),
        ),
    }
    files = {name: json.loads(tokenizer.to_str()) for name, tokenizer in tokenizers.items()}
    # The oldest files name no type, and spell a merge as one string.
    old = files["gpt2"]["model"]
    old["merges"] = [" ".join(pair) for pair in old["merges"]]
    del old["type"], files["cased"]["model"]["type"]
    # Without its later merges, only ignore_merges reaches the longer tokens.
    del files["split"]["model"]["merges"][100:]
    return files


def load(folder: Path) -> Any:
    """Without the file's truncation and padding, as transformers runs it."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def results_for(tokenizer: Any, text: str) -> dict[str, Any]:
    """What tokenize.cc prints."""
    ids = tokenizer.encode(text).ids
    tokenizer.encode_special_tokens = True
    plain_ids = tokenizer.encode(text, add_special_tokens=False).ids
    tokenizer.encode_special_tokens = False
    return {
        "ids": ids,
        "plain_ids": plain_ids,
        "decoded": tokenizer.decode(ids),
        "decoded_with_special": tokenizer.decode(ids, skip_special_tokens=False),
    }


def chat_ids(folder: Path, template: str) -> list[list[int]]:
    peer = PreTrainedTokenizerFast(tokenizer_object=load(folder), chat_template=template)
    return [
        peer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
        for messages in CONVERSATIONS
    ]


def other_answers() -> dict[str, Any]:
    uncased, gpt2 = load(FIXTURES / "uncased"), load(FIXTURES / "gpt2")
    uncased.enable_truncation(12)
    uncased.enable_padding(pad_id=3)
    batch = uncased.encode_batch(TEXTS)
    # Backwards, the tokens of other scripts are bytes that form few characters.
    broken = [gpt2.encode(text).ids[::-1] for text in TEXTS[4:8]]
    return {
        "batch_of_12": {
            "ids": [id for row in batch for id in row.ids],
            "mask": [bit for row in batch for bit in row.attention_mask],
        },
        "broken": [{"ids": ids, "decoded": gpt2.decode(ids)} for ids in broken],
        "chats": {
            name: {"template": template, "ids": chat_ids(FIXTURES / "split", template)}
            for name, template in TEMPLATES.items()
        },
    }


def published_answers(model: str) -> dict[str, Any]:
    folder = download(model)
    tokenizer = load(folder)
    answers = {"sha256": checksum(folder), "ids": [tokenizer.encode(text).ids for text in TEXTS]}
    if model == CHAT_MODEL:
        config = json.loads((folder / "tokenizer_config.json").read_bytes())
        answers["chat_ids"] = chat_ids(folder, config["chat_template"])
    return answers


def write(name: str, content: Any) -> None:
    file = FIXTURES / name
    file.parent.mkdir(parents=True, exist_ok=True)
    text = json.dumps(content, ensure_ascii=False, separators=(",", ":"))
    file.write_text(text + "\n", encoding="utf-8")


def main() -> None:
    write("inputs.json", {"texts": TEXTS, "conversations": CONVERSATIONS})
    for name, content in small_tokenizers().items():
        write(f"{name}/tokenizer.json", content)
        tokenizer = load(FIXTURES / name)
        results = [results_for(tokenizer, text) for text in TEXTS]
        write(f"{name}/expected.json", {"size": tokenizer.get_vocab_size(), "results": results})
    write("answers.json", other_answers())
    write("published.json", {model: published_answers(model) for model in MODELS})


if __name__ == "__main__":
    main()
