"""The options of a model that generates text, locally or on a server."""

from typing import Annotated, ClassVar, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from preflab.settings import Precision, Settings


def _validate_server_url(url: str | None) -> str | None:
    if url is None:
        return None
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("expected the server's URL, such as http://localhost:8000/v1")
    if "@" in parts.netloc or parts.query:
        raise ValueError("the URL must not contain a password or a query, because it is stored; use OPENAI_API_KEY")
    return url


ServerUrl = Annotated[str | None, AfterValidator(_validate_server_url)]


class ModelSettings(Settings):
    fingerprint_exclusions: ClassVar = {"concurrency", "timeout", "retries", "batch_size"}

    seed: int = Field(0, ge=0, description="The random seed.")
    base_url: ServerUrl = Field(
        None,
        description="The URL of an OpenAI-compatible server that serves the model. "
        "The API key is read from OPENAI_API_KEY.",
    )
    server_type: Literal["openai", "transformers"] | None = Field(
        None,
        description="transformers adds the request field that `transformers serve` needs in order to sample. "
        "openai sends only standard fields. [transformers if the server runs on uvicorn]",
    )
    concurrency: int = Field(8, ge=1, le=1024, description="The maximum number of concurrent requests to the server.")
    timeout: float = Field(120, gt=0, description="The timeout of each request to the server, in seconds.")
    retries: int = Field(6, ge=0, description="The maximum number of retries of a failed request.")
    batch_size: int | None = Field(
        None,
        ge=1,
        description="The maximum number of sequences that a local model generates at once. [128; 512 on a GPU]",
    )
    precision: Precision = "auto"
