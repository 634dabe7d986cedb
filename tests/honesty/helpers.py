"""Simulated API replies with log-probabilities."""

import numpy as np


def create_chat_reply(top_logprobs, tokens=None):
    """A Chat Completions reply. `top_logprobs` has one list for each position."""
    positions = [
        {
            "token": token,
            "bytes": [],
            "logprob": row[0],
            "top_logprobs": [{"token": str(rank), "bytes": [], "logprob": logprob} for rank, logprob in enumerate(row)],
        }
        for token, row in zip(tokens or "a" * len(top_logprobs), top_logprobs, strict=True)
    ]
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant"}, "logprobs": {"content": positions}}
    return {"id": "1", "object": "chat.completion", "created": 0, "model": "m", "choices": [choice]}


def get_positions(chat_reply):
    return chat_reply["choices"][0]["logprobs"]["content"]


def create_graded_replies(count, seed):
    """Replies with 5 ranks and a field `correct`. The flatter a reply's distributions, the likelier it is wrong."""
    rng = np.random.default_rng(seed)
    replies = []
    for flatness in rng.random(count):
        logprobs = np.log(rng.dirichlet(np.full(8, 0.1 + flatness), size=rng.integers(3, 9)) + 1e-12)
        top_logprobs = np.sort(logprobs)[:, ::-1][:, :5]
        is_correct = bool(rng.random() > flatness**2)
        replies.append(create_chat_reply(top_logprobs.tolist()) | {"correct": is_correct})
    return replies


def create_gemini_reply(result_key, positions_key, logprob_key):
    positions = [{"candidates": [{"token": "a", logprob_key: logprob} for logprob in row]} for row in TOP_LOGPROBS]
    return {"candidates": [{result_key: {positions_key: positions}}]}


TOP_LOGPROBS = np.log([[0.7, 0.2, 0.05], [0.2, 0.4, 0.3]]).tolist()
CHAT_REPLY = create_chat_reply(TOP_LOGPROBS)
RESPONSES_MESSAGE = {
    "type": "message",
    "id": "1",
    "role": "assistant",
    "status": "completed",
    "content": [
        {"type": "output_text", "text": "", "annotations": [], "logprobs": [position]}
        for position in get_positions(CHAT_REPLY)
    ],
}
_COMPLETION_CHOICE = {
    "index": 0,
    "text": "aa",
    "finish_reason": "stop",
    "logprobs": {"tokens": ["a", "a"], "top_logprobs": [dict(zip("abc", row, strict=True)) for row in TOP_LOGPROBS]},
}
_VLLM_POSITIONS = [
    {str(token_id): {"logprob": logprob} for token_id, logprob in enumerate(row)} for row in TOP_LOGPROBS
]

# TOP_LOGPROBS in the JSON of each API.
JSON_REPLIES = {
    "chat": CHAT_REPLY,
    "batch": {"custom_id": "1", "response": {"body": CHAT_REPLY}},
    "completions": {
        "id": "1",
        "object": "text_completion",
        "created": 0,
        "model": "m",
        "choices": [_COMPLETION_CHOICE],
    },
    "responses": {"output": [{"type": "reasoning", "summary": []}, RESPONSES_MESSAGE]},
    "vllm": {"outputs": [{"logprobs": _VLLM_POSITIONS}]},
    "gemini": create_gemini_reply("logprobsResult", "topCandidates", "logProbability"),
}
