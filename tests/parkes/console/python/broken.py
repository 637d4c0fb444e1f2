import time


def process(input):
    if input == "hang":
        time.sleep(3600)
    raise ValueError("no such account")
