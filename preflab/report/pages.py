"""Self-contained HTML pages. Every value is escaped, and a page can load no resource and run no script."""

from collections.abc import Generator, Iterable
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from preflab.pipeline.pii import create_excerpt
from preflab.report import charts
from preflab.report.formatting import format_number, format_percent

_introduction = ContextVar("introduction", default="")


@contextmanager
def set_page_introduction(text: str) -> Generator[None]:
    """Start every page rendered inside the block with `text`, since a stage's page may be shared on its own."""
    with _introduction.set(text):
        yield


def render_template(template_name: str, **values: Any) -> Markup:
    """Render templates/<template_name>.html, which is a whole page if it extends page.html."""
    template = _create_environment().get_template(f"{template_name}.html")
    return Markup(template.render(**values, introduction=_introduction.get()))


def render_summary_page(title: str, lines: Iterable[str], section: str | None) -> str:
    """The page of a command that has no report of its own: its terminal summary and its section of a study."""
    return render_template("summary", title=title, text="\n".join(lines), section=Markup(section or ""))


def embed_page(page: str) -> str:
    """Wrap `page` in an iframe, so that its styles do not affect a notebook."""
    iframe = Markup('<iframe sandbox srcdoc="{}" style="width: 100%; height: 36rem; border: 0"></iframe>')
    return str(iframe.format(str(page)))  # str() has a Markup page escaped too


@cache
def _create_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("preflab.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        count="{:,}".format, excerpt=create_excerpt, percent=format_percent, number=format_number
    )
    environment.globals["charts"] = charts
    return environment
