"""`ibcaps train`, from a checkout: python experiments/run.py --config=configs/svhn.py"""

import sys

from ibcaps_jax.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
