import os
import sys
import time


def process(input):
    print("printed", input)
    print("also printed", file=sys.stderr)
    if input == "raise":
        raise ValueError("no such luck")
    if input == "crash":
        os._exit(3)
    if input == "hang":
        time.sleep(3600)
    if input == "pid":
        return os.getpid()
    return None if input == "nothing" else f"{type(input).__name__}:{input}"
