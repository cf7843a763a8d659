#!/usr/bin/env python
"""Train on one padded shape: on a TPU that is named or here, else on the local devices."""

import sys

from heptrkx.cli.scripts import train_nx_graph_tpu

if __name__ == "__main__":
    sys.exit(train_nx_graph_tpu())
