"""Rendering: a record's prompt and a response become token ids and a loss mask, through the chat template."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np
from jinja2 import TemplateError

from preflab.errors import PreflabError
from preflab.records.record import Message, Record, Response, from_json
from preflab.text import count_common_prefix

_RESPONSE_PLACEHOLDER = "PREFLABREPLY"  # rendered as a response, to locate responses in a template's output


class RenderError(Exception):
    """A response cannot be rendered. The message is the reason under which results count it."""


@dataclass(frozen=True, eq=False)
class TokenSequence:
    ids: np.ndarray  # int32 [length]
    loss_mask: np.ndarray  # bool [length], True at the response's tokens
    keeps_last_token: bool = False  # when truncated

    @classmethod
    def from_parts(cls, prompt_ids: list[int], response_ids: list[int]) -> Self:
        ids = np.array(prompt_ids + response_ids, np.int32)
        response_start = max(len(prompt_ids), 1)  # no logits predict the token at index 0
        return cls(ids, np.arange(len(ids)) >= response_start)

    def __len__(self) -> int:
        return len(self.ids)

    def truncate(self, max_length: int) -> TokenSequence:
        """A reward model reads the last token, so its sequences keep it. Otherwise it could detect truncation."""
        if len(self) <= max_length:
            return self
        ids = self.ids[:max_length].copy()
        loss_mask = self.loss_mask[:max_length].copy()
        if self.keeps_last_token:
            ids[-1] = self.ids[-1]
            loss_mask[-1] = loss_mask[-2]
        return TokenSequence(ids, loss_mask, self.keeps_last_token)


class Renderer:
    """Tokenises plain text as it is, and chats through the tokenizer's chat template.

    A tokenizer without a template is given a "User: ... Assistant: ..." one, which is saved with the model.
    """

    def __init__(self, tokenizer: Any, *, as_chat: bool = False) -> None:
        self.tokenizer = tokenizer
        self.as_chat = as_chat  # whether a plain prompt is rendered as a user message
        self._eos_token: str = tokenizer.eos_token or tokenizer.sep_token or ""
        if not self._eos_token:
            raise PreflabError(
                f"The tokenizer of {tokenizer.name_or_path} has no end token (eos_token), so responses cannot end."
            )
        added_tokens = tokenizer.added_tokens_decoder.values()
        self._special_tokens = {token.content for token in added_tokens if token.special}
        self._special_tokens.update(tokenizer.all_special_tokens)
        self._tokenize = lru_cache(maxsize=4)(self._tokenize_uncached)  # a record's responses share its prompt
        self._bos_text = self._detect_bos_text()
        if not tokenizer.chat_template:
            tokenizer.chat_template = _create_default_template(self._bos_text, self._eos_token)

    def is_chat(self, record: Record) -> bool:
        return bool(record.messages) or self.as_chat

    def render_prompt(self, record: Record, response_prefix: str = "") -> list[int]:
        """The input from which the model generates. It ends with `response_prefix`."""
        if self.is_chat(record):
            text = self._apply_template(record, record.to_messages(), add_generation_prompt=True)
        else:
            text = self._format_plain_prompt(record)
        if response_prefix and text.endswith(":"):
            text += " "
        return self._tokenize(text + response_prefix)

    def render_document(self, record: Record) -> list[int]:
        """The prompt and the demonstration with no chat template, as in pretraining."""
        prompt_text = "\n\n".join(message.content for message in record.to_messages())
        separator = "\n\n" if record.messages and record.demonstration else ""
        demonstration_text = self._append_eos(record.demonstration or Response())
        return self._tokenize(self._bos_text + prompt_text + separator + demonstration_text)

    def render_for_reward(self, record: Record, response: Response) -> TokenSequence:
        """The prompt and response tokenised as one string, as other users of the reward model will tokenise them."""
        _require_text(record, response)
        if self.is_chat(record):
            text = self._apply_template(record, self._build_conversation(record, response))
        else:
            text = self._format_plain_prompt(record) + self._append_eos(response)
        ids = self._tokenize(text)
        prompt_length = min(len(self.render_prompt(record)), len(ids) - 1)
        sequence = TokenSequence.from_parts(ids[:prompt_length], ids[prompt_length:])
        return replace(sequence, keeps_last_token=True)

    def render_for_policy(
        self, record: Record, response: Response, *, include_history: bool = False
    ) -> list[TokenSequence]:
        """The assistant turns of `response`, and with `include_history` those of the prompt, as training targets.

        Each turn follows the context that it would have at inference. The turns form one sequence, unless the
        template rewrites earlier turns, as the templates of reasoning models do.
        """
        _require_text(record, response)
        if not self.is_chat(record):
            response_text = (response.text or "") if response.cut else self._append_eos(response)
            return [self._tokenize_continuation(self._format_plain_prompt(record), response_text)]

        messages = self._build_conversation(record, response)
        first_index = 1 if include_history else len(record.to_messages())
        sequences: list[TokenSequence] = []
        for index, message in enumerate(messages[first_index:], first_index):
            if message.role != "assistant" or not message.learn:
                continue
            prompt_text, response_text = self._split_turn(record, messages[:index], message)
            if response.cut and index == len(messages) - 1:
                response_text = _remove_end_of_turn(response_text, message.content)
            sequence = self._tokenize_continuation(prompt_text, response_text)
            if sequences and _is_prefix(sequences[-1], sequence):
                previous = sequences.pop()
                sequence.loss_mask[: len(previous)] |= previous.loss_mask
            sequences.append(sequence)
        return sequences

    def render_for_preference(self, record: Record, response: Response) -> TokenSequence:
        """The one sequence whose log-probability a preference loss such as DPO compares."""
        sequences = self.render_for_policy(record, response)
        if len(sequences) != 1:
            raise RenderError("the chat template rewrites the response's earlier turns")
        return sequences[0]

    def decode_response(self, ids: list[int], *, is_chat: bool = False) -> str:
        # Decode after another token, since SentencePiece drops a leading space.
        anchor_ids = self._tokenize("a")
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        anchor_text = self.tokenizer.decode(anchor_ids, **options)
        text: str = self.tokenizer.decode(anchor_ids + ids, **options)[len(anchor_text) :]
        return text.lstrip(" ") if is_chat else text  # a chat template adds that space itself

    def check_control_tokens(self, messages: list[Message]) -> None:
        """Raise if a message contains a special token, which would end its turn or start another."""
        if any(token in message.content for message in messages for token in self._special_tokens):
            raise RenderError("control token in the text")

    def get_stop_token_ids(self) -> list[int]:
        """The token with which the chat template ends an assistant turn, followed by the EOS token."""
        placeholder = Message("assistant", _RESPONSE_PLACEHOLDER)
        _, response_text = self._split_turn(Record(), [Message("user", "Hello")], placeholder)
        _, _, suffix = response_text.partition(_RESPONSE_PLACEHOLDER)
        suffix_tokens = self.tokenizer.convert_ids_to_tokens(self._tokenize(suffix))
        special_tokens = [token for token in suffix_tokens if token in self._special_tokens]
        stop_tokens = [*special_tokens[:1], self._eos_token]
        return list(dict.fromkeys(self.tokenizer.convert_tokens_to_ids(stop_tokens)))

    def ensure_pad_token(self) -> int:
        """Give the tokenizer a pad token that is not a stop token, and return its id.

        transformers' reward heads read the last token that is not padding, so they would skip such a stop token.
        """
        stop_tokens = self.tokenizer.convert_ids_to_tokens(self.get_stop_token_ids())
        if self.tokenizer.pad_token in (None, *stop_tokens):
            unused_special_tokens = self._special_tokens - {*stop_tokens, self._bos_text}
            candidates = unused_special_tokens or self.tokenizer.get_vocab()
            self.tokenizer.pad_token = max(candidates, key=self._rank_pad_candidate)
        return int(self.tokenizer.pad_token_id)

    def has_same_vocabulary(self, other: Renderer) -> bool:
        return bool(self.tokenizer.get_vocab() == other.tokenizer.get_vocab())

    def _rank_pad_candidate(self, token: str) -> tuple[bool, bool, int, str]:
        """Prefer a special token named "pad", and then the token that is least likely to occur in text."""
        is_named_pad = "pad" in token and token in self._special_tokens
        return is_named_pad, not token.isascii(), len(token), token

    def _tokenize_uncached(self, text: str) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def _detect_bos_text(self) -> str:
        """The special tokens that the tokenizer prepends to a text."""
        ids = self.tokenizer("a")["input_ids"]
        text_start = ids.index(self._tokenize("a")[0])
        return "".join(self.tokenizer.convert_ids_to_tokens(ids[:text_start]))

    def _format_plain_prompt(self, record: Record) -> str:
        text = self._bos_text + (record.prompt or "").removeprefix(self._bos_text)
        return text or self.tokenizer.bos_token or self._eos_token  # the model needs at least one input token

    def _append_eos(self, response: Response) -> str:
        return (response.text or "").removesuffix(self._eos_token) + self._eos_token

    def _build_conversation(self, record: Record, response: Response) -> list[Message]:
        *messages, last = [*record.to_messages(), *response.to_messages()]
        messages.append(Message(last.role, last.content.removesuffix(self._eos_token), last.learn, last.extra))
        self.check_control_tokens(messages)
        return messages

    def _apply_template(self, record: Record, messages: list[Message], *, add_generation_prompt: bool = False) -> str:
        try:
            text: str = self.tokenizer.apply_chat_template(
                [message.to_chat_dict() for message in messages],
                tools=from_json(record.tools).get("tools"),
                add_generation_prompt=add_generation_prompt,
                tokenize=False,
            )
        except (TemplateError, TypeError) as error:
            raise RenderError(f"refused by the chat template ({str(error)[:80]})") from None
        return text

    def _split_turn(self, record: Record, context: list[Message], turn: Message) -> tuple[str, str]:
        """The prompt text for `context`, and the text that the model must generate to produce `turn`."""
        prompt_text = self._apply_template(record, context, add_generation_prompt=True)
        full_text = self._apply_template(record, [*context, turn])
        if full_text.startswith(prompt_text):
            return prompt_text, full_text[len(prompt_text) :]

        # The template renders the context differently when a turn follows it, so locate the turn with a placeholder.
        placeholder_text = self._apply_template(record, [*context, Message("assistant", _RESPONSE_PLACEHOLDER)])
        context_text, _, _ = placeholder_text.partition(_RESPONSE_PLACEHOLDER)
        if not prompt_text[-1].isspace():
            context_text = context_text.rstrip(" ")
        return prompt_text, full_text[count_common_prefix(context_text, full_text) :]

    def _tokenize_continuation(self, prompt_text: str, response_text: str) -> TokenSequence:
        prompt_ids = self._tokenize(prompt_text)
        joint_ids = self._tokenize(prompt_text + response_text)
        if joint_ids[: len(prompt_ids)] == prompt_ids:
            return TokenSequence.from_parts(prompt_ids, joint_ids[len(prompt_ids) :])

        # A token spans the boundary. Inference tokenises the prompt alone, so tokenise the response separately too.
        # The newline keeps SentencePiece from prepending a space to it.
        newline_ids = self._tokenize("\n")
        anchored_ids = self._tokenize("\n" + response_text)
        if anchored_ids[: len(newline_ids)] == newline_ids:
            return TokenSequence.from_parts(prompt_ids, anchored_ids[len(newline_ids) :])
        return TokenSequence.from_parts(prompt_ids, self._tokenize(response_text))


def _require_text(record: Record, response: Response) -> None:
    if not record.has_context:
        raise RenderError("no prompt text")
    if response.text is None and not response.messages:
        raise RenderError("no response text")


def _remove_end_of_turn(turn_text: str, content: str) -> str:
    """Drop what the template appends to `content`, so that a truncated response does not teach the model to stop."""
    prefix, matched_content, _ = turn_text.rpartition(content.strip() or turn_text)
    return prefix + matched_content


def _is_prefix(prefix: TokenSequence, sequence: TokenSequence) -> bool:
    return np.array_equal(prefix.ids, sequence.ids[: len(prefix)])


def _create_default_template(bos_text: str, eos_token: str) -> str:
    return (
        f"{{{{- {bos_text!r} }}}}"
        "{%- for message in messages %}"
        "{%- if message.tool_calls %}{{- raise_exception('it has no form for tool calls') }}{%- endif %}"
        "{{- message.role | capitalize }}: {{ message.content }}"
        f"{{{{- {eos_token!r} if message.role == 'assistant' else '\\n\\n' }}}}"
        "{%- endfor %}"
        "{%- if add_generation_prompt %}Assistant:{% endif %}"
    )
