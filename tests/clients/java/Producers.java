import static org.apache.pulsar.client.api.ProducerAccessMode.*;

import java.security.*;
import java.util.*;
import org.apache.pulsar.client.api.*;
import org.apache.pulsar.client.api.PulsarClientException.*;

/** Names, access modes, deduplication and what payloads may be. */
class Producers extends Fixture {
    public void namesAreUnique() throws Exception {
        check(!producer().create().getProducerName().equals(producer().create().getProducerName()), "a name repeats");
        Producer<String> named = producer().producerName("p").create();
        fails(ProducerBusyException.class, () -> producer().producerName("p").create());
        named.close();
        equal("p", producer().producerName("p").create().getProducerName());
    }

    public void exclusiveKeepsOthersOut() throws Exception {
        Producer<String> shared = producer().create();
        fails(ProducerFencedException.class, () -> producer().accessMode(Exclusive).create());
        shared.close();
        producer().accessMode(Exclusive).create();
        fails(ProducerFencedException.class, () -> producer().accessMode(Exclusive).create());
        fails(ProducerBusyException.class, () -> producer().create());
    }

    public void waitForExclusiveTakesItsTurn() throws Exception {
        Producer<String> holder = producer().accessMode(WaitForExclusive).create();
        var waiting = producer().accessMode(WaitForExclusive).createAsync();
        holder.send("first");
        Thread.sleep(500);
        check(!waiting.isDone(), "it did not wait");
        holder.close();
        waiting.get(PATIENCE_SECONDS, SECONDS).send("second");
        equal(List.of("first", "second"), readAll(reader()));
    }

    public void fencingEvictsTheHolder() throws Exception {
        try (PulsarClient other = PulsarClient.builder().serviceUrl(SERVICE_URL).build()) {
            Producer<String> holder = other.newProducer(Schema.STRING).topic(topic).accessMode(Exclusive).create();
            holder.send("before");
            producer().accessMode(ExclusiveWithFencing).create().send("usurper");
            fails(ProducerFencedException.class, () -> holder.send("after"));
        }
        equal(List.of("before", "usurper"), readAll(reader()));
    }

    public void deduplicationOutlivesAnUnload() throws Exception {
        admin.namespaces().setDeduplicationStatus(namespace, true);
        admin.topics().createSubscription(topic, "s", MessageId.earliest);
        try (Producer<String> producer = producer().producerName("p").create()) {
            equal(-1L, producer.getLastSequenceId());
            producer.newMessage().sequenceId(5).value("5").send();
            equal("-1:-1:-1", producer.newMessage().sequenceId(5).value("repeat").send().toString());
        }
        admin.topics().unload(topic);
        Producer<String> producer = producer().producerName("p").create();
        equal(5L, producer.getLastSequenceId());
        producer.newMessage().sequenceId(3).value("old").send();
        producer.newMessage().sequenceId(9).value("9").send();
        equal(List.of("5", "9"), readAll(reader()));
        equal("Enabled", admin.topics().getStats(topic).getDeduplicationStatus());
    }

    public void deduplicationMarksABatchByItsLastMessage() throws Exception {
        admin.namespaces().setDeduplicationStatus(namespace, true);
        send(producer().producerName("p").enableBatching(true).batchingMaxPublishDelay(60, SECONDS), 0, 10);
        equal(9L, producer().producerName("p").create().getLastSequenceId());
    }

    public void chunksReachOneSharedConsumerWhole() throws Exception {
        admin.namespaces().setDeduplicationStatus(namespace, true);
        var consumers = List.of(consumer(SubscriptionType.Shared).subscribe(),
                consumer(SubscriptionType.Shared).subscribe());
        String large = "0123456789".repeat(600_000);
        fails(InvalidMessageException.class, () -> producer().create().send(large));
        Producer<String> producer = producer().enableChunking(true).chunkMaxMessageSize(500_000).create();
        producer.send(large);
        producer.send(large);
        var received = gather(2, consumers);
        for (int i = 0; i < 2; i++) {
            for (Message<String> message : received.get(i)) {
                check(large.equals(message.getValue()), "the payload changed");
                consumers.get(i).acknowledge(message);
            }
        }
        eventually(0L, () -> subscription().getMsgBacklog());
    }

    public void encryptedPayloadsPassThrough() throws Exception {
        KeyPairGenerator generator = KeyPairGenerator.getInstance("RSA");
        generator.initialize(2048);
        KeyPair keys = generator.generateKeyPair();
        var informed = consumer(SubscriptionType.Shared).defaultCryptoKeyReader(pem("RSA PRIVATE", pkcs1(keys)))
                .subscribe();
        var keyless = client.newConsumer().topic(topic).subscriptionName("keyless")
                .cryptoFailureAction(ConsumerCryptoFailureAction.CONSUME).subscribe();
        send(producer().enableBatching(true).compressionType(CompressionType.LZ4).addEncryptionKey("k")
                .defaultCryptoKeyReader(pem("PUBLIC", keys.getPublic().getEncoded())), 0, 5);
        expectOnly(numbers(0, 5), informed);
        equal(Set.of("k"), receive(keyless).getEncryptionCtx().orElseThrow().getKeys().keySet());
    }

    /** A 2048-bit key's PKCS #8 form is a header of 26 bytes and then its PKCS #1 form. */
    static byte[] pkcs1(KeyPair keys) {
        byte[] pkcs8 = keys.getPrivate().getEncoded();
        return Arrays.copyOfRange(pkcs8, 26, pkcs8.length);
    }

    static String pem(String kind, byte[] key) {
        String text = "-----BEGIN %s KEY-----\n%s\n-----END %1$s KEY-----\n"
                .formatted(kind, Base64.getMimeEncoder().encodeToString(key));
        return "data:application/x-pem-file;base64," + Base64.getEncoder().encodeToString(text.getBytes());
    }

    public void metadataAndNullsArriveAsSent() throws Exception {
        var consumer = consumer(SubscriptionType.Exclusive).subscribe();
        Producer<String> producer = producer().producerName("p").create();
        MessageId id = producer.newMessage().keyBytes(new byte[] {0, -1}).orderingKey(new byte[] {7}).eventTime(42)
                .property("é", "ü").value(null).send();
        Message<String> message = receive(consumer);
        equal(id, message.getMessageId());
        equal(null, message.getValue());
        equal(new byte[] {0, -1}, message.getKeyBytes());
        equal(new byte[] {7}, message.getOrderingKey());
        equal(List.of(42L, Map.of("é", "ü"), "p"),
                List.of(message.getEventTime(), message.getProperties(), message.getProducerName()));
    }
}
