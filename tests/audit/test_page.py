"""The audit's HTML report."""

import json
import os
import re
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.panels import simulate_panel
from preflab import Judgment, PreflabError, Record, Response, audit_labels

MARKUP_TEXT = "</div><script>document.title='run'</script><img src=x> {{ 7*7 }}"
BROWSER_PATH = os.environ.get("CHROME") or next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
# The report's content security policy forbids scripts, so a second page measures it in a frame.
MEASURING_PAGE = """<iframe src="report.html" width="1000" onload="
    const page = this.contentDocument;
    const [first, second] = [...page.querySelectorAll('.item .columns .text')].map(e => e.getBoundingClientRect());
    document.body.textContent = JSON.stringify({
        injectedElementCount: page.querySelectorAll('script, img').length,
        isMarkupVisible: page.body.innerText.includes('</div><script>'),
        isSideBySide: first.top == second.top && first.right <= second.left && first.height > 0,
        scrollWidth: page.documentElement.scrollWidth,
    })"></iframe>"""

JUDGMENTS = st.builds(
    Judgment,
    a=st.integers(0, 2),
    b=st.integers(0, 2),
    p=st.sampled_from([1.0, 0.0, 0.5, 0.7, None]),
    annotator=st.sampled_from([None, *"uvwxy"]),
    kind=st.sampled_from([None, None, "model"]),
    ordered=st.booleans(),
    strength=st.sampled_from([None, 2.0]),
    gold=st.sampled_from([None, 1.0]),
    time=st.sampled_from([None, "2024-01-02", "soon", "5"]),
)
RESPONSES = st.builds(
    Response,
    text=st.sampled_from([None, "", "x", "**yy**"]),
    author=st.sampled_from([None, "m", "n"]),
    reward=st.sampled_from([None, 1.0]),
)
RECORDS = st.builds(
    Record,
    prompt=st.sampled_from([None, "p", "q", "r"]),
    split=st.sampled_from([None, "test"]),
    responses=st.lists(RESPONSES, min_size=3, max_size=3),
    judgments=st.lists(JUDGMENTS, max_size=6),
)


@pytest.fixture(scope="module")
def report_path(tmp_path_factory):
    """The report of data that has markup in every text field, and an email address."""
    path = tmp_path_factory.mktemp("page") / "report.html"
    table = simulate_panel(0, minority_fraction=0.4)
    table = table.assign(
        prompt=MARKUP_TEXT,
        response_a=MARKUP_TEXT + "x" * 900,
        response_b="jane@example.org",
        annotator=table["annotator"] + MARKUP_TEXT,
        task=MARKUP_TEXT,
    )
    audit_labels(table, path, by="task")
    return path


@pytest.fixture(scope="module")
def browser_measurements(report_path):
    if not BROWSER_PATH:
        pytest.skip("Chromium is neither on the PATH nor in CHROME")
    page_path = report_path.with_name("measure.html")
    page_path.write_text(MEASURING_PAGE)
    flags = [
        "--headless",
        "--no-first-run",
        *(f"--disable-{name}" for name in ("gpu", "quic", "background-networking", "component-update", "sync")),
        "--allow-file-access-from-files",
        f"--user-data-dir={report_path.with_name('profile')}",
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # Chromium's sandbox refuses to run as root
        flags.append("--no-sandbox")
    command = [BROWSER_PATH, *flags, "--dump-dom", page_path.as_uri()]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120)
    return json.loads(re.search(r'\{"injectedElementCount".*?\}', process.stdout)[0])


def test_browser_creates_no_elements_from_user_text(browser_measurements):
    assert browser_measurements["injectedElementCount"] == 0


def test_browser_displays_markup_as_text(browser_measurements):
    assert browser_measurements["isMarkupVisible"]


def test_browser_displays_responses_side_by_side(browser_measurements):
    assert browser_measurements["isSideBySide"]


def test_page_fits_the_browser_width(browser_measurements):
    assert browser_measurements["scrollWidth"] <= 1000


def test_markup_in_user_text_is_escaped(report_path):
    assert not re.search("<script|<img", report_path.read_text())


def test_email_address_is_redacted(report_path):
    assert "jane@" not in report_path.read_text()


def test_page_has_no_urls(report_path):
    assert not re.search("https?://", report_path.read_text())


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=100)
@given(st.lists(RECORDS, min_size=1, max_size=6))
def test_arbitrary_records_give_a_valid_report(tmp_path, records):
    vote_count = sum(len(record.votes) for record in records)
    if not vote_count:
        with pytest.raises(PreflabError, match="no votes"):
            audit_labels(records)
        return
    result = audit_labels(records, tmp_path / "report.html", tables=tmp_path)
    assert result.votes == vote_count
    assert not re.search(r"\b(nan|inf|None)\b", (tmp_path / "report.html").read_text())
