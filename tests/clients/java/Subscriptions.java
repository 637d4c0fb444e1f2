import static org.apache.pulsar.client.api.SubscriptionType.*;

import java.util.*;
import org.apache.pulsar.client.api.*;
import org.apache.pulsar.client.api.PulsarClientException.*;

/** Who gets which message, for each type of subscription. */
class Subscriptions extends Fixture {
    public void exclusiveHasOneConsumer() throws Exception {
        Consumer<String> first = consumer(Exclusive).subscribe();
        fails(ConsumerBusyException.class, () -> consumer(Exclusive).subscribe());
        fails(ConsumerBusyException.class, () -> consumer(Shared).subscribe());
        publish(0, 5);
        expectOnly(numbers(0, 5), first);
        first.close();
        expectOnly(numbers(0, 5), consumer(Shared).subscribe());
    }

    public void latestSkipsWhatCameBefore() throws Exception {
        publish(0, 3);
        var late = consumer(Exclusive).subscriptionInitialPosition(SubscriptionInitialPosition.Latest).subscribe();
        publish(3, 5);
        expectOnly(numbers(3, 5), late);
    }

    public void failoverHandsOverWhatIsUnacked() throws Exception {
        Map<String, Boolean> active = new java.util.concurrent.ConcurrentHashMap<>();
        ConsumerEventListener listener = new ConsumerEventListener() {
            public void becameActive(Consumer<?> consumer, int partition) {
                active.put(consumer.getConsumerName(), true);
            }

            public void becameInactive(Consumer<?> consumer, int partition) {
                active.put(consumer.getConsumerName(), false);
            }
        };
        var standby = consumer(Failover).consumerName("a").priorityLevel(1).consumerEventListener(listener).subscribe();
        var leader = consumer(Failover).consumerName("b").consumerEventListener(listener).subscribe();
        eventually(Map.of("a", false, "b", true), () -> active);
        equal("b", subscription().getActiveConsumerName());
        publish(0, 6);
        leader.acknowledgeCumulative(receive(leader, 6).get(2));
        leader.close();
        expectOnly(numbers(3, 6), standby);
        equal(true, active.get("a"));
    }

    public void failoverSpreadsPartitionsByName() throws Exception {
        admin.topics().createPartitionedTopic(topic, 4);
        consumer(Failover).consumerName("b").subscribe();
        consumer(Failover).consumerName("a").subscribe();
        consumer(Failover).consumerName("0").priorityLevel(3).subscribe();
        for (int partition = 0; partition < 4; partition++) {
            String name = topic + "-partition-" + partition;
            eventually(partition % 2 == 0 ? "a" : "b",
                    () -> admin.topics().getStats(name).getSubscriptions().get("s").getActiveConsumerName());
        }
    }

    public void sharedSpreadsMessagesAndReplaysALeavers() throws Exception {
        var stays = consumer(Shared).subscribe();
        var leaves = consumer(Shared).subscribe();
        awaitPermits(2000);
        publish(0, 100);
        var received = gather(100, List.of(stays, leaves));
        check(!received.get(0).isEmpty() && !received.get(1).isEmpty(), "one consumer got everything");
        leaves.close();
        expectOnly(values(received.get(1)), stays);
    }

    public void sharedServesTheBestPriorityUntilItsPermitsEnd() throws Exception {
        var worse = consumer(Shared).priorityLevel(1).subscribe();
        var better = consumer(Shared).priorityLevel(0).receiverQueueSize(5).subscribe();
        awaitPermits(1005);
        publish(0, 8);
        expectOnly(numbers(5, 8), worse);
        expectOnly(numbers(0, 5), better);
    }

    public void permitsBoundWhatIsSent() throws Exception {
        publish(0, 20);
        var consumer = consumer(Shared).receiverQueueSize(4).subscribe();
        eventually(4L, () -> subscription().getUnackedMessages());
        awaitPermits(0);
        expectOnly(numbers(0, 20), consumer);
    }

    public void aZeroQueueConsumerAsksForEachMessage() throws Exception {
        publish(0, 3);
        var consumer = consumer(Shared).receiverQueueSize(0).subscribe();
        equal("0", consumer.receive().getValue());
        equal(1L, subscription().getUnackedMessages());
    }

    public void keySharedKeepsEachKeyInOrderAtOneConsumer() throws Exception {
        var consumers = List.of(consumer(Key_Shared).subscribe(), consumer(Key_Shared).subscribe());
        Producer<String> producer = producer().create();
        for (int n = 0; n < 300; n++) {
            producer.newMessage().key("k" + n % 50).value("" + n).sendAsync();
        }
        Set<String> taken = new HashSet<>();
        for (List<Message<String>> share : gather(300, consumers)) {
            Map<String, Integer> last = new HashMap<>();
            for (Message<String> message : share) {
                int n = Integer.parseInt(message.getValue());
                equal(last.getOrDefault(message.getKey(), n % 50 - 50) + 50, n);
                last.put(message.getKey(), n);
            }
            check(!last.isEmpty() && Collections.disjoint(taken, last.keySet()), "keys are not split");
            taken.addAll(last.keySet());
        }
    }

    public void keySharedJoinerWaitsOnlyForKeysThatAreUnacked() throws Exception {
        var first = consumer(Key_Shared).subscribe();
        publish(0, 50);
        List<Message<String>> held = receive(first, 50);
        var joiner = consumer(Key_Shared).subscribe();
        publish(50, 100);
        check(!gather(50, List.of(first, joiner)).get(1).isEmpty(), "the joiner got no fresh key");

        publish(0, 50);
        expectOnly(List.of(), joiner);
        first.acknowledge(held.stream().map(Message::getMessageId).toList());
        check(!gather(50, List.of(first, joiner)).get(1).isEmpty(), "no held key moved to the joiner");
    }

    public void stickyRangesDecideAndCannotOverlap() throws Exception {
        var low = sticky(0, 32767).subscribe();
        fails(ConsumerAssignException.class, () -> sticky(30000, 65535).subscribe());
        publish(0, 40);
        var hash = org.apache.pulsar.common.util.Murmur3_32Hash.getInstance();
        var isLow = numbers(0, 40).stream()
                .collect(java.util.stream.Collectors.partitioningBy(n -> hash.makeHash(n.getBytes()) % 65536 < 32768));
        expectOnly(isLow.get(true), low);
        expectOnly(isLow.get(false), sticky(32768, 65535).subscribe());
    }

    ConsumerBuilder<String> sticky(int from, int to) {
        return consumer(Key_Shared).keySharedPolicy(KeySharedPolicy.stickyHashRange().ranges(Range.of(from, to)));
    }

    public void aDelayedMessageWaitsAndBlocksNothing() throws Exception {
        var shared = consumer(Shared).subscribe();
        var exclusive = consumer(Exclusive).subscriptionName("undelayed").subscribe();
        Producer<String> producer = producer().create();
        producer.newMessage().value("tomorrow").deliverAfter(86400, SECONDS).send();
        producer.send("now");
        long due = System.currentTimeMillis() + 3000;
        producer.newMessage().value("soon").deliverAt(due).send();
        equal(List.of("now", "soon"), values(receive(shared, 2)));
        check(System.currentTimeMillis() >= due - 1000, "it came more than a tick early");
        eventually(1L, () -> subscription().getMsgDelayed());
        expectOnly(List.of("tomorrow", "now", "soon"), exclusive);
    }

    public void seekByIdAndByTime() throws Exception {
        var consumer = consumer(Exclusive).startMessageIdInclusive().subscribe();
        List<MessageId> ids = publish(0, 5);
        long middle = momentBetween();
        publish(5, 10);
        consumer.acknowledgeCumulative(receive(consumer, 10).get(9));
        consumer.seek(ids.get(2));
        expectOnly(numbers(2, 10), consumer);
        consumer.seek(middle);
        expectOnly(numbers(5, 10), consumer);
        consumer.seek(MessageId.earliest);
        expectOnly(numbers(0, 10), consumer);
        consumer.seek(MessageId.latest);
        equal(0L, subscription().getMsgBacklog());
    }

    public void seekIntoABatch() throws Exception {
        var consumer = consumer(Shared).startMessageIdInclusive().subscribe();
        List<MessageId> ids = publishBatch(0, 6);
        receive(consumer, 6);
        consumer.seek(ids.get(4));
        expectOnly(numbers(4, 6), consumer);
    }

    public void unsubscribeNeedsToBeAloneOrForced() throws Exception {
        var first = consumer(Shared).subscribe();
        var second = consumer(Shared).subscribe();
        fails(PulsarClientException.class, first::unsubscribe);
        second.close();
        first.unsubscribe();
        equal(List.of(), admin.topics().getSubscriptions(topic));

        consumer(Shared).subscribe();
        consumer(Shared).subscribe().unsubscribe(true);
    }
}
