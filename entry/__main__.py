"""`python -m murphy` is the `murphy` command. So `accelerate launch -m murphy train` trains."""

from murphy.scripts.main import main

if __name__ == "__main__":
    raise SystemExit(main())
