#!/usr/bin/env python
"""Train with Horovod. Launch it with horovodrun, mpirun, srun or torchrun."""

import sys

from heptrkx.cli.scripts import hvd_distributed

if __name__ == "__main__":
    sys.exit(hvd_distributed())
