package parkes;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.security.MessageDigest;
import java.util.HashSet;
import java.util.Set;
import java.util.concurrent.Executor;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Answers {@code GET /events?epoch=E&from=N}. docs/pulsar.md describes the reply. */
final class EventServer {
    private static final int FORMAT = 1;
    private static final Pattern QUERY = Pattern.compile("epoch=(\\d{1,18})&from=(\\d{1,18})");

    private final ObjectMapper json = new ObjectMapper();
    private final Journal journal;
    private final byte[] authorization;
    private final HttpServer server;

    EventServer(Journal journal, InetSocketAddress address, String token, Executor threads) throws IOException {
        this.journal = journal;
        authorization = ("Bearer " + token).getBytes(UTF_8);
        server = HttpServer.create(address, 0);
        server.createContext("/events", this::answer);
        server.setExecutor(threads);
        server.start();
    }

    void stop() {
        server.stop(0);
    }

    private void answer(HttpExchange exchange) throws IOException {
        try (exchange) {
            String given = String.valueOf(exchange.getRequestHeaders().getFirst("Authorization"));
            Matcher query = QUERY.matcher(String.valueOf(exchange.getRequestURI().getRawQuery()));
            if (!MessageDigest.isEqual(authorization, given.getBytes(UTF_8))) {
                exchange.sendResponseHeaders(401, -1);
            } else if (!query.matches()) {
                exchange.sendResponseHeaders(400, -1);
            } else {
                boolean isSameBroker = Long.parseLong(query.group(1)) == journal.epoch;
                Journal.Page page = journal.since(isSameBroker ? Long.parseLong(query.group(2)) : 0);
                exchange.getResponseHeaders().set("Content-Type", "application/json");
                exchange.sendResponseHeaders(200, 0);
                try (JsonGenerator out = json.createGenerator(exchange.getResponseBody())) {
                    write(page, out);
                }
            }
        }
    }

    private void write(Journal.Page page, JsonGenerator out) throws IOException {
        out.writeStartObject();
        out.writeNumberField("v", FORMAT);
        out.writeNumberField("epoch", journal.epoch);
        out.writeNumberField("end", page.end());
        out.writeNumberField("failures", journal.failures.get());
        out.writeStringField("lastFailure", journal.lastFailure);
        out.writeObjectFieldStart("totals");
        for (Kind kind : Kind.ALL) {
            out.writeNumberField(kind.label, page.totals()[kind.ordinal()]);
        }
        out.writeEndObject();

        Set<Actor> actors = new HashSet<>();
        out.writeArrayFieldStart("runs");
        for (Run run : page.runs()) {
            Actor actor = (Actor) run.actor;
            actors.add(actor);
            long[] numbers = {
                run.time, actor.id, run.ledger, run.first, run.entries, run.messages, run.size, run.largest,
                run.latency, run.redeliveries, run.cumulative ? 1 : 0,
            };
            long[] ackSet = run.ackSet == null ? new long[0] : run.ackSet;
            out.writeStartArray();
            out.writeString(run.kind.label);
            for (long number : numbers) {
                out.writeNumber(number);
            }
            out.writeArray(ackSet, 0, ackSet.length);
            out.writeEndArray();
        }
        out.writeEndArray();

        out.writeObjectFieldStart("actors");
        for (Actor actor : actors) {
            out.writeObjectField(Long.toString(actor.id), actor.fields);
        }
        out.writeEndObject();
        out.writeEndObject();
    }
}
