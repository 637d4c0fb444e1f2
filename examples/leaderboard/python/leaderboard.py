"""Keeps each player's total, and outputs it after every score."""

import json
from typing import Any


class Leaderboard:
    def process(self, input: str, context: Any) -> str:
        score = json.loads(input)
        player = score["player"]
        context.incr_counter(player, score["score"])
        return json.dumps({"player": player, "total": context.get_counter(player)})
