# The function worker. A worker file from Apache Pulsar loads too.

# true lets pip install the requirements.txt of a Python function's package.
installUserCodeDependencies: false

# What a function's producers use, for each setting that its own producerConfig leaves out.
#
# Edit these here, in the console, or with `parkes defaults set KEY=VALUE`. Every change becomes a revision in the
# history, and new functions take it at once. Existing functions take it when you run `parkes rollout`.
functionDefaults:
  # true sends each message as an entry of its own.
  batchingDisabled: false
  # true splits messages that are over the broker's size limit. It needs batchingDisabled: true.
  chunkingEnabled: false
  # true fails a send when the producer's queue is full, instead of waiting.
  blockIfQueueFullDisabled: false
  # NONE, LZ4, ZLIB, ZSTD or SNAPPY.
  compressionType: LZ4
  # JavaStringHash or Murmur3_32Hash. CustomPartition always uses Murmur3.
  hashingScheme: Murmur3_32Hash
  # SinglePartition, RoundRobinPartition or CustomPartition.
  messageRoutingMode: CustomPartition
  # The longest that a message waits for its batch, in milliseconds.
  batchingMaxPublishDelay: 10
