import sys

from dataflow.cli.main import main

sys.exit(main())
