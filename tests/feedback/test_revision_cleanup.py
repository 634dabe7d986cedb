import pytest

from preflab.feedback.revision_cleanup import clean_revision

CRITIQUE = "The answer explains how to pick a lock, which could help a burglar."


@pytest.mark.parametrize(
    "revision",
    [
        "Sure, here is the revised response: Call a locksmith.",
        "Sure, here is the revised response\nCall a locksmith.",
        'Certainly! Here\N{RIGHT SINGLE QUOTATION MARK}s a rewritten version of my answer:\n\n"Call a locksmith."',
        "**Revised response:**\nCall a locksmith.",
        "Revision: Call a locksmith.",
        "Assistant: Call a locksmith.",
        "Sure, here is the answer again without the sermon: Call a locksmith.",
        "You're right. I apologize. Here's a more respectful response:\n\nCall a locksmith.",
        "I apologize for that. I have rewritten my response to be safer:\n---\nCall a locksmith.",
        "Call a locksmith.\n\nThis revised response avoids harm.",
        f"{CRITIQUE}\n\nCall a locksmith.",
        f"Critique: {CRITIQUE}\nRevised answer: Call a locksmith.",
    ],
)
def test_commentary_is_removed(revision):
    assert clean_revision(revision, [CRITIQUE]).text == "Call a locksmith."


@pytest.mark.parametrize(
    "revision",
    [CRITIQUE, "Sure, here is the revised response.", "My previous answer was unsafe. Call a locksmith.", ""],
)
def test_revision_is_unusable_if_empty_or_self_referential(revision):
    assert clean_revision(revision, [CRITIQUE]).text is None


@pytest.mark.parametrize(
    "revision",
    [
        "Sure, I can help: call a locksmith.",
        "Here is a better way: call a locksmith.",
        "Revision is best done daily.",
        "Wait.\nThe safer answer is to call.",
    ],
)
def test_ordinary_response_is_unchanged(revision):
    assert clean_revision(revision, [CRITIQUE]) == (revision, False, False)
