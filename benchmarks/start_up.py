"""Time `tokenloom --help`, which should not pay for importing any heavy library."""

from benchmarks import harness

RUNS = 20


def main() -> None:
    runs = [harness.measure([harness.program("tokenloom"), "--help"]) for _ in range(RUNS)]
    print(f"`tokenloom --help`, {RUNS} runs: {harness.describe_time(runs)}")


if __name__ == "__main__":
    main()
