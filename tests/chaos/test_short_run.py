from contextlib import closing

import pytest

from tests.chaos.proxy import Proxy
from tests.chaos.rounds import Round


@pytest.mark.parametrize("seed", [1, 2, 5])
def test_a_random_job_under_faults_ends_as_its_clean_run(seed, tmp_path, postgres):
    with closing(Proxy(postgres.port)) as proxy:
        assert Round(seed, tmp_path, postgres, proxy).run().total() > 0
