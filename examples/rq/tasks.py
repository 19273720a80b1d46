"""An ordinary RQ application's functions. They know nothing of distq."""

import time


def train(model: str) -> str:
    time.sleep(0.5)
    return f"{model} is trained"
