import pytest


@pytest.fixture(scope="module", autouse=True)
def module_cache_directory(tmp_path_factory):
    """Keep module-scoped fixtures, which run before the per-test cache is set, out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PREFLAB_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
