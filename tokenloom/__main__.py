"""`python -m tokenloom`, the same as the `tokenloom` command."""

from tokenloom.cli import main

if __name__ == "__main__":
    main()
