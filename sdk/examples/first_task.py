"""A typed task, submitted and awaited.

With `orbit dev` running:  orbit worker first_task:app  and  python first_task.py
"""

from dataclasses import dataclass

from orbit_sdk import App, Client

app = App()


@dataclass
class Count:
    words: int
    longest: str


@app.task(safety="IDEMPOTENT")
def count_words(text: str) -> Count:
    words = text.split()
    return Count(len(words), max(words, key=len, default=""))


if __name__ == "__main__":
    with Client() as client:
        print(client.submit(count_words, "acknowledged means committed").result(timeout=60))
