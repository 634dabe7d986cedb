import pytest

import preflab
from tests.files import load_records


@pytest.fixture
def run_curation(tmp_path):
    """Curate to a file, without language identification. Returns the result and the kept records."""

    def curate_to_file(data, **options):
        result = preflab.curate_data(data, tmp_path / "out.parquet", language_share=False, **options)
        return result, load_records(result.output)

    return curate_to_file
