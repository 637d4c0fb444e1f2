from pulsar import Function


class Relay(Function):
    def process(self, input, context):
        return input
