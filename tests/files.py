"""Helpers that write test data and inspect records."""

import json
from pathlib import Path

import preflab
from preflab import Source

# 80 complaints with three responses each. A model wrote and labelled them, and the users are fictitious.
SUPPORT_PATH = Path(__file__).with_name("support.jsonl")


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def load_records(data, **options):
    return list(preflab.read_records(Source(data, **options)))


def get_response_texts(record):
    return [response.text for response in record.responses]


def get_messages(record):
    """Each message as (role, content)."""
    return [(message.role, message.content) for message in record.messages]


def list_votes(records):
    """Each judgment as (annotator, text of response a, text of response b, p)."""
    return [
        (judgment.annotator, record.responses[judgment.a].text, record.responses[judgment.b].text, judgment.p)
        for record in records
        for judgment in record.judgments
    ]


def create_user_message(text):
    return {"role": "user", "content": text}


def create_assistant_message(text):
    return {"role": "assistant", "content": text}
