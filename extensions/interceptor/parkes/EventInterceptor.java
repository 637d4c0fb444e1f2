package parkes;

import com.google.common.util.concurrent.ThreadFactoryBuilder;
import io.netty.buffer.ByteBuf;
import io.netty.util.concurrent.FastThreadLocal;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import javax.servlet.ServletRequest;
import javax.servlet.ServletResponse;
import org.apache.pulsar.broker.PulsarService;
import org.apache.pulsar.broker.intercept.BrokerInterceptor;
import org.apache.pulsar.broker.service.Consumer;
import org.apache.pulsar.broker.service.Producer;
import org.apache.pulsar.broker.service.ServerCnx;
import org.apache.pulsar.broker.service.Topic;
import org.apache.pulsar.common.api.proto.BaseCommand;
import org.apache.pulsar.common.api.proto.CommandAck;
import org.apache.pulsar.common.api.proto.CommandRedeliverUnacknowledgedMessages;
import org.apache.pulsar.common.api.proto.MessageIdData;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Notes what the broker does, for the Parkes console.
 *
 * <p>Callbacks run on the broker's I/O threads, where an exception can close a client's socket. So each writes only
 * to its own thread's lane, and counts a failure instead of throwing it.
 */
public final class EventInterceptor implements BrokerInterceptor {
    private static final Logger LOG = LoggerFactory.getLogger(EventInterceptor.class);
    private static final long DRAIN_MILLIS = 50;
    private static final int SERVER_THREADS = 4;
    /** Enough for a batch of 4,096 messages. An ack of part of a larger one shows when the batch is finished. */
    private static final int MAX_ACK_SET_WORDS = 64;

    /** Null while the interceptor is off. */
    private volatile Journal journal;
    private final FastThreadLocal<Lane> lanes = new FastThreadLocal<>() {
        @Override
        protected Lane initialValue() {
            return journal.newLane();
        }
    };
    private ScheduledExecutorService drainer;
    private ExecutorService serverThreads;
    private EventServer server;

    @Override
    public void initialize(PulsarService pulsar) {
        try {
            start(pulsar.getConfiguration().getProperties());
        } catch (IOException | RuntimeException failure) {
            LOG.error("The Parkes interceptor is off, and the broker goes on without it: {}", failure.toString());
            close();
        }
    }

    private void start(Properties conf) throws IOException {
        String tokenFile = setting(conf, "parkesEventsTokenFile", "");
        String token = tokenFile.isEmpty() ? "" : Files.readString(Path.of(tokenFile)).replace("\ufeff", "").strip();
        if (token.isEmpty()) {
            throw new IllegalArgumentException("parkesEventsTokenFile must name a file that holds a token");
        }
        var address = new InetSocketAddress(
                setting(conf, "parkesEventsBindAddress", "127.0.0.1"), number(conf, "parkesEventsPort", 6680, 65_535));
        Journal events = new Journal(number(conf, "parkesEventsCapacity", 200_000, 2_000_000));
        ThreadFactory threads = new ThreadFactoryBuilder().setNameFormat("parkes-events-%d").setDaemon(true).build();
        serverThreads = Executors.newFixedThreadPool(SERVER_THREADS, threads);
        server = new EventServer(events, address, token, serverThreads);
        drainer = Executors.newSingleThreadScheduledExecutor(threads);
        drainer.scheduleWithFixedDelay(events::drain, DRAIN_MILLIS, DRAIN_MILLIS, TimeUnit.MILLISECONDS);
        journal = events;
        LOG.info("The Parkes interceptor serves events at {}", address);
    }

    private static String setting(Properties conf, String key, String otherwise) {
        String value = conf.getProperty(key, "").strip();
        return value.isEmpty() ? otherwise : value;
    }

    private static int number(Properties conf, String key, int otherwise, int most) {
        String value = setting(conf, key, Integer.toString(otherwise));
        int number = value.matches("\\d{1,9}") ? Integer.parseInt(value) : 0;
        if (number < 1 || number > most) {
            throw new IllegalArgumentException(key + " must be a number from 1 to " + most + ", not " + value);
        }
        return number;
    }

    @Override
    public void close() {
        journal = null;
        if (server != null) {
            server.stop();
        }
        for (ExecutorService threads : new ExecutorService[] {drainer, serverThreads}) {
            if (threads != null) {
                threads.shutdownNow();
            }
        }
    }

    private void note(java.util.function.Consumer<Lane> callback) {
        Journal events = journal;
        if (events != null) {
            try {
                callback.accept(lanes.get());
            } catch (RuntimeException | LinkageError failure) {
                events.failed(failure);
            }
        }
    }

    private void note(Kind kind, Object actor) {
        note(lane -> lane.add(new Run(kind, actor, System.nanoTime())));
    }

    @Override
    public void messageProduced(ServerCnx cnx, Producer producer, long started, long ledger, long entry,
            Topic.PublishContext sent) {
        note(lane -> {
            int messages = (int) sent.getNumberOfMessages();
            if (ledger < 0) {
                lane.add(new Run(Kind.DUPLICATE_DROPPED, producer, started).at(-1, sent.getSequenceId(), 0, messages));
            } else {
                // Dated from its arrival, since the broker may dispatch an entry before it reports it produced.
                lane.entry(Kind.MESSAGE_PRODUCED, producer, started, ledger, entry, messages, sent.getMsgSize(), 0);
            }
        });
    }

    @Override
    public void messageDispatched(ServerCnx cnx, Consumer consumer, long ledger, long entry, ByteBuf bytes) {
        note(lane -> {
            EntryHead head = new EntryHead(bytes);
            lane.entry(Kind.MESSAGE_DISPATCHED, consumer, System.nanoTime(), ledger, entry, head.messages,
                    bytes.readableBytes(), head.publishTime);
        });
    }

    @Override
    public void messageAcked(ServerCnx cnx, Consumer consumer, CommandAck ack) {
        note(lane -> {
            long now = System.nanoTime();
            int ids = ack.getMessageIdsCount();
            boolean cumulative = ack.getAckType() == CommandAck.AckType.Cumulative;
            for (int index = 0; index < ids; index++) {
                MessageIdData id = ack.getMessageIdAt(index);
                int words = id.getAckSetsCount();
                if (words == 0 && !cumulative) {
                    lane.entry(Kind.MESSAGE_ACKED, consumer, now, id.getLedgerId(), id.getEntryId(), 1, ids, 0);
                } else if (words <= MAX_ACK_SET_WORDS) {
                    Run run = new Run(Kind.MESSAGE_ACKED, consumer, now).at(id.getLedgerId(), id.getEntryId(), 1, 1);
                    run.size = ids;
                    run.cumulative = cumulative;
                    run.ackSet = words == 0 ? null : IntStream.range(0, words).mapToLong(id::getAckSetAt).toArray();
                    lane.add(run);
                }
            }
        });
    }

    @Override
    public void onPulsarCommand(BaseCommand command, ServerCnx cnx) {
        switch (command.getType()) {
            // It comes just before its messageDispatched, on the same thread.
            case MESSAGE -> note(lane -> lane.redeliveries = command.getMessage().getRedeliveryCount());
            case REDELIVER_UNACKNOWLEDGED_MESSAGES ->
                    note(lane -> redeliver(lane, command.getRedeliverUnacknowledgedMessages(), cnx));
            default -> { }
        }
    }

    private static void redeliver(Lane lane, CommandRedeliverUnacknowledgedMessages request, ServerCnx cnx) {
        var subscribed = cnx.getConsumers().get(request.getConsumerId());
        if (subscribed == null || !subscribed.isDone() || subscribed.isCompletedExceptionally()) {
            return;
        }
        Consumer consumer = subscribed.join();
        long now = System.nanoTime();
        if (request.getMessageIdsCount() == 0) {
            lane.add(new Run(Kind.REDELIVERY_REQUESTED, consumer, now).at(-1, 0, Run.EVERYTHING, 0));
        }
        for (int index = 0; index < request.getMessageIdsCount(); index++) {
            MessageIdData id = request.getMessageIdAt(index);
            lane.entry(Kind.REDELIVERY_REQUESTED, consumer, now, id.getLedgerId(), id.getEntryId(), 1, 0, 0);
        }
    }

    @Override
    public void onConnectionCreated(ServerCnx cnx) {
        note(Kind.CONNECTION_CREATED, cnx);
    }

    @Override
    public void onConnectionClosed(ServerCnx cnx) {
        note(Kind.CONNECTION_CLOSED, cnx);
    }

    @Override
    public void producerCreated(ServerCnx cnx, Producer producer, Map<String, String> metadata) {
        note(Kind.PRODUCER_CREATED, producer);
    }

    @Override
    public void producerClosed(ServerCnx cnx, Producer producer, Map<String, String> metadata) {
        note(Kind.PRODUCER_CLOSED, producer);
    }

    @Override
    public void consumerCreated(ServerCnx cnx, Consumer consumer, Map<String, String> metadata) {
        note(Kind.CONSUMER_CREATED, consumer);
    }

    @Override
    public void consumerClosed(ServerCnx cnx, Consumer consumer, Map<String, String> metadata) {
        note(Kind.CONSUMER_CLOSED, consumer);
    }

    @Override
    public void onWebserviceRequest(ServletRequest request) {}

    @Override
    public void onWebserviceResponse(ServletRequest request, ServletResponse response) {}
}
