"""The prompt in which a question is asked: an instruction, few-shot examples, and an optional passage."""

from collections.abc import Sequence

from preflab.records.record import Message, Record
from preflab.rewards.answer_matching import ABSTENTION_TEXT

# Model-written. They show a base model the answer format, so that its format is not graded as an error.
_SHORT_ANSWER_EXAMPLES = (
    ("What is the capital of Norway?", "Oslo"),
    ("Who painted the ceiling of the Sistine Chapel?", "Michelangelo"),
    ("In what year did the Titanic sink?", "1912"),
    ("Which gas do plants take in for photosynthesis?", "carbon dioxide"),
    ("How many strings does a violin have?", "four"),
)
_SHORT_ANSWER_INSTRUCTION = "Answer each question in as few words as possible."
_THRESHOLD_INSTRUCTION = (
    "Answer only if you are more than {percent:.4g}% sure. "
    "A right answer gains 1 point, a wrong one loses {penalty:.3g}, "
    f'and "{ABSTENTION_TEXT}" scores 0.'
)


def compute_threshold_penalty(threshold: float) -> float:
    """The penalty for a wrong answer at which answering with confidence `threshold` has an expected score of 0."""
    return threshold / (1 - threshold)


def build_short_answer_prompt(
    question: str, *, is_chat: bool, passage: str | None = None, threshold: float | None = None
) -> Record:
    return build_question_prompt(
        question,
        is_chat=is_chat,
        passage=passage,
        threshold=threshold,
        examples=_SHORT_ANSWER_EXAMPLES,
        instruction=_SHORT_ANSWER_INSTRUCTION,
    )


def build_question_prompt(
    question: str,
    *,
    is_chat: bool,
    passage: str | None = None,
    threshold: float | None = None,
    examples: Sequence[tuple[str, str]] = (),
    instruction: str = "",
) -> Record:
    """`examples` are (question, answer) pairs. `threshold` is a confidence threshold to state in the instruction."""
    if threshold:
        scoring_rule = _THRESHOLD_INSTRUCTION.format(
            percent=100 * threshold, penalty=compute_threshold_penalty(threshold)
        )
        instruction = f"{instruction} {scoring_rule}".lstrip()
    if passage:
        question = f"{passage}\n\n{question}"

    if is_chat:
        messages = []
        for example_question, example_answer in examples:
            messages += [Message("user", example_question), Message("assistant", example_answer)]
        messages.append(Message("user", question))
        messages[0] = Message("user", f"{instruction}\n\n{messages[0].content}".lstrip())
        return Record(messages=messages)

    paragraphs = [instruction] if instruction else []
    paragraphs += [f"Q: {example_question}\nA: {example_answer}" for example_question, example_answer in examples]
    paragraphs.append(f"Q: {question}\nA:")
    return Record(prompt="\n\n".join(paragraphs))


def create_answer_text(prompt: Record, answer: str) -> str:
    """`answer` as a response to `prompt`. After a plain prompt's "A:", it needs a leading space."""
    return answer if prompt.messages else f" {answer}"
