"""The ports that tests are given."""

import json
import subprocess
import sys

from tests.mesh import ROOT
from tests.ports import free_port


def test_another_process_is_given_no_port_of_this_one_s():
    mine = [free_port() for _ in range(60)]
    # It tries this process's blocks first.
    script = f"""
from tests import ports
ports.secrets.SystemRandom.sample = lambda _, blocks, count: sorted(blocks, key=lambda first: first not in {mine})
print([ports.free_port() for _ in range(60)])
"""
    theirs = json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=ROOT))

    assert len({*mine, *theirs}) == 120
    assert max(mine + theirs) < 32768
