import java.util.*;
import java.util.concurrent.*;
import java.util.stream.IntStream;
import org.apache.pulsar.client.admin.*;
import org.apache.pulsar.client.api.*;
import org.apache.pulsar.client.impl.auth.AuthenticationDisabled;
import org.apache.pulsar.common.policies.data.SubscriptionStats;

/** What each case gets: a namespace, a topic name and a client of its own. */
abstract class Fixture implements AutoCloseable {
    static final int PATIENCE_SECONDS = 30;
    static final TimeUnit SECONDS = TimeUnit.SECONDS;
    static final TimeUnit MILLIS = TimeUnit.MILLISECONDS;
    static final String SERVICE_URL = System.getenv("PULSAR_URL");
    static final String ADMIN_URL = System.getenv("PULSAR_ADMIN_URL");
    /** With TLS and authentication on, the folder of the keys and certificates. */
    static final String KEYS = System.getenv("PULSAR_KEYS");
    static final PulsarAdmin admin = connectAdmin(superUser());

    String namespace;
    String topic;
    PulsarClient client;

    interface Action {
        void run() throws Exception;
    }

    static Authentication superUser() {
        return KEYS == null ? new AuthenticationDisabled() : AuthenticationFactory.token(System.getenv("PULSAR_TOKEN"));
    }

    static PulsarClient connect(String url, Authentication credentials) throws PulsarClientException {
        return PulsarClient.builder().serviceUrl(url).authentication(credentials).enableTlsHostnameVerification(true)
                .tlsTrustCertsFilePath(KEYS == null ? null : KEYS + "/ca.pem").build();
    }

    static PulsarAdmin connectAdmin(Authentication credentials) {
        try {
            return PulsarAdmin.builder().serviceHttpUrl(ADMIN_URL).authentication(credentials)
                    .enableTlsHostnameVerification(true).tlsTrustCertsFilePath(KEYS == null ? null : KEYS + "/ca.pem").build();
        } catch (PulsarClientException error) {
            throw new IllegalStateException(error);
        }
    }

    void open() throws Exception {
        namespace = "public/java-" + UUID.randomUUID().toString().substring(0, 8);
        topic = "persistent://" + namespace + "/t";
        admin.namespaces().createNamespace(namespace);
        client = connect(SERVICE_URL, superUser());
    }

    @Override
    public void close() throws PulsarClientException {
        client.shutdown();
    }

    ProducerBuilder<String> producer() {
        return client.newProducer(Schema.STRING).topic(topic).enableBatching(false);
    }

    /** Acks wait for their receipt, so that the next step of a case sees their effect. */
    ConsumerBuilder<String> consumer(SubscriptionType type) {
        return client.newConsumer(Schema.STRING).topic(topic).subscriptionName("s").subscriptionType(type)
                .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest)
                .isAckReceiptEnabled(true).acknowledgmentGroupTime(0, SECONDS);
    }

    ReaderBuilder<String> reader() {
        return client.newReader(Schema.STRING).topic(topic).startMessageId(MessageId.earliest);
    }

    SubscriptionStats subscription() throws Exception {
        return admin.topics().getStats(topic, true).getSubscriptions().get("s");
    }

    void awaitPermits(int total) throws Exception {
        eventually(total, () -> subscription().getConsumers().stream().mapToInt(c -> c.getAvailablePermits()).sum());
    }

    static List<String> numbers(int from, int to) {
        return IntStream.range(from, to).mapToObj(Integer::toString).toList();
    }

    /** Publishes the numbers as an entry each, keyed by themselves. */
    List<MessageId> publish(int from, int to) throws Exception {
        return send(producer(), from, to);
    }

    /** Publishes the numbers as one batch. */
    List<MessageId> publishBatch(int from, int to) throws Exception {
        return send(producer().enableBatching(true).batchingMaxPublishDelay(1, TimeUnit.HOURS), from, to);
    }

    static List<MessageId> send(ProducerBuilder<String> builder, int from, int to) throws Exception {
        try (Producer<String> producer = builder.create()) {
            var sends = numbers(from, to).stream().map(n -> producer.newMessage().key(n).value(n).sendAsync()).toList();
            producer.flush();
            return sends.stream().map(CompletableFuture::join).toList();
        }
    }

    static <T> Message<T> receive(Consumer<T> consumer) throws Exception {
        return Objects.requireNonNull(consumer.receive(PATIENCE_SECONDS, SECONDS), "no message came");
    }

    static <T> List<Message<T>> receive(Consumer<T> consumer, int count) throws Exception {
        List<Message<T>> messages = new ArrayList<>();
        while (messages.size() < count) {
            messages.add(receive(consumer));
        }
        return messages;
    }

    static <T> List<T> values(List<Message<T>> messages) {
        return messages.stream().map(Message::getValue).toList();
    }

    /** The consumer gets exactly these values, in order, and then nothing. */
    static <T> List<Message<T>> expectOnly(List<T> expected, Consumer<T> consumer) throws Exception {
        List<Message<T>> messages = receive(consumer, expected.size());
        equal(expected, values(messages));
        Message<T> extra = consumer.receive(700, MILLIS);
        equal(null, extra == null ? null : extra.getValue());
        return messages;
    }

    /** Receives `total` messages between the consumers, and says which got which. */
    static List<List<Message<String>>> gather(int total, List<Consumer<String>> consumers) throws Exception {
        List<List<Message<String>>> received = new ArrayList<>();
        consumers.forEach(consumer -> received.add(new ArrayList<>()));
        eventually(total, () -> {
            for (int i = 0; i < consumers.size(); i++) {
                for (Message<String> message; (message = consumers.get(i).receive(20, MILLIS)) != null; ) {
                    received.get(i).add(message);
                }
            }
            return received.stream().mapToInt(List::size).sum();
        });
        return received;
    }

    static List<String> readAll(ReaderBuilder<String> builder) throws Exception {
        try (Reader<String> reader = builder.create()) {
            List<String> read = new ArrayList<>();
            while (reader.hasMessageAvailable()) {
                read.add(Objects.requireNonNull(reader.readNext(PATIENCE_SECONDS, SECONDS), "no message").getValue());
            }
            return read;
        }
    }

    /** A moment after everything published so far, and before everything published next. */
    static long momentBetween() throws InterruptedException {
        Thread.sleep(20);
        long now = System.currentTimeMillis();
        Thread.sleep(20);
        return now;
    }

    static void equal(Object expected, Object actual) {
        check(Objects.deepEquals(expected, actual), "expected " + expected + ", got " + actual);
    }

    static void check(boolean holds, String complaint) {
        if (!holds) {
            throw new AssertionError(complaint);
        }
    }

    static void eventually(Object expected, Callable<Object> actual) throws Exception {
        eventually(PATIENCE_SECONDS, expected, actual);
    }

    static void eventually(int seconds, Object expected, Callable<Object> actual) throws Exception {
        long deadline = System.nanoTime() + SECONDS.toNanos(seconds);
        while (true) {
            Object seen = actual.call();
            if (Objects.equals(expected, seen) || System.nanoTime() > deadline) {
                equal(expected, seen);
                return;
            }
            Thread.sleep(100);
        }
    }

    static <E extends Exception> E fails(Class<E> expected, Action action) {
        try {
            action.run();
        } catch (Exception error) {
            Throwable cause = error instanceof CompletionException ? error.getCause() : error;
            check(expected.isInstance(cause), "expected " + expected.getSimpleName() + ", got " + cause);
            return expected.cast(cause);
        }
        throw new AssertionError("expected " + expected.getSimpleName() + ", but it succeeded");
    }

    static void refused(int status, Action action) {
        equal(status, fails(PulsarAdminException.class, action).getStatusCode());
    }
}
