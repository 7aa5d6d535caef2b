"""accelerate launch train_grpo.py [--config NAME|FILE] [--any_option VALUE]"""

import sys

from murphy.scripts.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
