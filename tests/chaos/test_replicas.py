import shutil
import sys

import pytest

from tests.chaos.namespaces import Namespace
from tests.chaos.replicas import FAULTS, Replicas
from tests.servers import missing
from tests.servers.postgres import running_postgres


@pytest.mark.skipif(sys.platform != "linux", reason="it needs network namespaces")
def test_every_row_arrives_once_as_replicas_are_killed_frozen_and_cut_off(tmp_path, bucket, postgres):
    if not shutil.which("ip"):
        missing("iproute2")
    try:
        Namespace().close()
    except PermissionError:
        pytest.skip("it needs the right to make a network namespace")
    with running_postgres() as homes, Replicas(tmp_path, bucket, homes, postgres) as replicas:
        for fault in FAULTS:
            assert replicas.suffer(fault, 0.5, heals_late=fault == "freeze") < 30, fault
        replicas.check()
