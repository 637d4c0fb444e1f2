from pulsar.schema import Integer, Record, String


class Score(Record):
    player = String()
    score = Integer()


def process(input):
    return Score(player=input.player, score=2 * input.score)
