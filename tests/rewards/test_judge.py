import pytest

from tests.feedback.stub import create_http_response
from tests.rewards.helpers import compute_scores


def test_averaging_both_orders_cancels_position_bias(server):
    def respond(request):
        question = request["messages"][0]["content"]
        is_a_correct = ("kind" in question) == ("(A) Yes" in question)
        p_a = 0.6 + (0.3 if is_a_correct else -0.3)
        return create_http_response("A", [("A", p_a), ("B", 1 - p_a)])

    server.answer = respond
    assert compute_scores("judge:m", ["kind", "rude"], judge_url=server.url) == pytest.approx([0.8, 0.2])
