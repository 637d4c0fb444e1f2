import static org.apache.pulsar.client.api.SubscriptionType.*;

import java.util.*;
import org.apache.pulsar.client.admin.LongRunningProcessStatus.Status;
import org.apache.pulsar.client.api.*;
import org.apache.pulsar.client.api.PulsarClientException.*;

/** The kinds of topic, and the ways to read one. */
class Topics extends Fixture {
    public void nonPersistentReachesOnlyThoseListening() throws Exception {
        topic = "non-persistent://" + namespace + "/t";
        publish(0, 3);
        var consumer = consumer(Exclusive).isAckReceiptEnabled(false).subscribe();
        awaitPermits(1000);
        Producer<String> producer = producer().create();
        producer.send("live");
        expectOnly(List.of("live"), consumer);
        equal(List.of(topic), admin.topics().getList(namespace));
    }

    public void aPartitionedTopicGrowsUnderItsClients() throws Exception {
        admin.topics().createPartitionedTopic(topic, 2);
        var consumer = consumer(Shared).autoUpdatePartitionsInterval(1, SECONDS).subscribe();
        admin.topics().updatePartitionedTopic(topic, 4);
        equal(4, client.getPartitionsForTopic(topic, false).get().size());
        equal(List.of("s"), admin.topics().getSubscriptions(topic + "-partition-3"));
        publish(0, 40);
        equal(4L, receive(consumer, 40).stream().map(Message::getTopicName).distinct().count());
    }

    public void aWatcherTellsAPatternOfNewTopics() throws Exception {
        admin.topics().createNonPartitionedTopic(topic + "-old");
        var consumer = client.newConsumer(Schema.STRING).topicsPattern(topic + "-.*").subscriptionName("s")
                .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest)
                .patternAutoDiscoveryPeriod(1, java.util.concurrent.TimeUnit.HOURS).subscribe();
        send(producer().clone().topic(topic + "-old"), 0, 1);
        expectOnly(List.of("0"), consumer);
        send(producer().topic(topic + "unmatched"), 1, 2);
        send(producer().topic(topic + "-new"), 2, 3);
        expectOnly(List.of("2"), consumer);
    }

    public void aReaderStartsWhereItIsTold() throws Exception {
        equal(List.of(), readAll(reader()));
        List<MessageId> singles = publish(0, 3);
        List<MessageId> batched = publishBatch(3, 7);
        equal(numbers(0, 7), readAll(reader()));
        equal(numbers(2, 7), readAll(reader().startMessageId(singles.get(1))));
        equal(numbers(1, 7), readAll(reader().startMessageId(singles.get(1)).startMessageIdInclusive()));
        equal(numbers(5, 7), readAll(reader().startMessageId(batched.get(1))));
        equal(List.of(), readAll(reader().startMessageId(MessageId.latest)));
        equal(numbers(0, 7), readAll(client.newReader(Schema.STRING).topic(topic)
                .startMessageFromRollbackDuration(3600, SECONDS)));
        equal(List.of(), admin.topics().getSubscriptions(topic));
    }

    public void aReaderFromLatestInclusiveGetsTheLastMessage() throws Exception {
        publish(0, 3);
        equal(List.of("2"), readAll(reader().startMessageId(MessageId.latest).startMessageIdInclusive()));
    }

    public void aReaderSeeksByTime() throws Exception {
        publish(0, 3);
        long middle = momentBetween();
        publish(3, 5);
        Reader<String> reader = reader().create();
        reader.seek(middle);
        check(reader.hasMessageAvailable(), "nothing after the seek");
        equal("3", reader.readNext(PATIENCE_SECONDS, SECONDS).getValue());
    }

    public void theLastIdNamesTheLastMessageOfABatch() throws Exception {
        var consumer = consumer(Exclusive).subscribe();
        equal(-1L, ((MessageIdAdv) consumer.getLastMessageIds().get(0)).getEntryId());
        MessageId last = publishBatch(0, 4).get(3);
        equal(0, consumer.getLastMessageIds().get(0).compareTo(last));
        equal(0, admin.topics().getLastMessageId(topic).compareTo(last));
    }

    public void compactionKeepsTheLatestOfEachKey() throws Exception {
        Producer<String> producer = producer().enableBatching(true).batchingMaxPublishDelay(60, SECONDS).create();
        for (String batch : List.of("a=1", "a=2 b=1 c=1", "b=2", "c=")) {
            for (String pair : batch.split(" ")) {
                producer.newMessage().key(pair.substring(0, 1)).value(pair.endsWith("=") ? null : pair).sendAsync();
            }
            producer.flush();
        }
        equal(Status.NOT_RUN, admin.topics().compactionStatus(topic).status);
        admin.topics().triggerCompaction(topic);
        eventually(Status.SUCCESS, () -> admin.topics().compactionStatus(topic).status);
        equal(List.of("a=2", "b=2"), readAll(reader().readCompacted(true)));
        publish(0, 1);
        equal(List.of("a=2", "b=2", "0"), readAll(reader().readCompacted(true)));
        equal(7, readAll(reader()).size());
    }

    public void aTableViewFollowsItsTopic() throws Exception {
        publish(0, 3);
        TableView<String> table = client.newTableView(Schema.STRING).topic(topic).create();
        equal(Set.of("0", "1", "2"), table.keySet());
        Producer<String> producer = producer().create();
        producer.newMessage().key("0").value(null).send();
        producer.newMessage().key("1").value("new").send();
        table.refresh();
        equal(Set.of(Map.entry("1", "new"), Map.entry("2", "2")), Set.copyOf(table.entrySet()));
    }

    public void terminationEndsTheTopic() throws Exception {
        var consumer = consumer(Exclusive).subscribe();
        MessageId last = publish(0, 2).get(1);
        equal(last, admin.topics().terminateTopic(topic));
        fails(TopicTerminatedException.class, () -> producer().create());
        consumer.acknowledgeCumulative(receive(consumer, 2).get(1));
        eventually(true, consumer::hasReachedEndOfTopic);
    }

    public void clientsCarryOnAfterAnUnload() throws Exception {
        Producer<String> producer = producer().create();
        MessageId before = producer.send("before");
        var consumer = consumer(Exclusive).subscriptionInitialPosition(SubscriptionInitialPosition.Latest).subscribe();
        admin.topics().unload(topic);
        check(producer.send("after").compareTo(before) > 0, "ids went backwards");
        expectOnly(List.of("after"), consumer);
        check(producer.getLastDisconnectedTimestamp() > 0, "the producer was not closed");
    }

    public void anHttpServiceUrlWorks() throws Exception {
        admin.topics().createPartitionedTopic(topic, 2);
        client.close();
        client = PulsarClient.builder().serviceUrl(ADMIN_URL).build();
        publish(0, 4);
        var consumer = client.newConsumer(Schema.AUTO_CONSUME()).topicsPattern(topic + ".*").subscriptionName("s")
                .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest).subscribe();
        equal(numbers(0, 4), values(receive(consumer, 4)).stream().map(r -> r.getNativeObject()).sorted().toList());
    }

    public void aMissingNamespaceIsAnError() {
        fails(PulsarClientException.class, () -> producer().topic("public/nowhere/t").create());
        fails(PulsarClientException.class, () -> producer().topic("nobody/nowhere/t").create());
    }
}
