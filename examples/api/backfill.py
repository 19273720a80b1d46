"""Enqueue as many jobs as the argument says."""

import os
import random
import sys

import distq

client = distq.connect(os.environ["DISTQ_REDIS_URL"])
queue = distq.Queue("summaries", client, labels={"api": "llm"})
for _ in range(int(sys.argv[1])):
    prompt = "words " * random.randint(10, 100)
    estimate = {"tokens": len(prompt)}
    queue.enqueue("tasks.summarize", prompt, meta={"distq": {"requests": estimate}})
