import sys

from taskyard_cli.main import main

sys.exit(main())
