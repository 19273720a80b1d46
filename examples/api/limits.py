"""Store the API's quota in Redis."""

import os

import distq

# These are 5% under the API's own, for the calls whose true cost is not yet known.
quota = distq.throttle("api", selector={"api": "llm"}, rate="475/m", rates={"tokens": "190000/m"})
distq.apply(distq.connect(os.environ["DISTQ_REDIS_URL"]), [quota])
