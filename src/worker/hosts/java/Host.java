package parkes.host;

import com.fasterxml.jackson.databind.JavaType;
import com.fasterxml.jackson.databind.type.TypeFactory;
import com.google.gson.Gson;
import java.io.InputStream;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.lang.reflect.Constructor;
import java.lang.reflect.InvocationTargetException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.functions.api.Function;
import org.apache.pulsar.functions.api.Record;

/** Runs one instance of a Java function for the Parkes worker. */
public final class Host {
    private static final long WATCH_MILLIS = 500;

    private final Channel channel;
    private final Setup setup;
    private final Class<?> functionClass;
    private final Schemas schemas;
    private final HostContext context;
    private final Map<String, Schema<Object>> inputs = new HashMap<>();
    private final Map<List<String>, Schema<Object>> readers = new HashMap<>();
    private final Schema<Object> output;
    private Function<Object, Object> function;
    private volatile Batch batch;

    private Host(Channel channel, Setup setup, ClassLoader loader) throws ReflectiveOperationException {
        this.channel = channel;
        this.setup = setup;
        schemas = new Schemas(channel, loader);
        context = new HostContext(channel, setup, schemas);
        try {
            functionClass = loader.loadClass(setup.className);
        } catch (ClassNotFoundException missing) {
            throw new ClassNotFoundException("the package has no class " + setup.className + "; check className");
        }
        JavaType[] types = typesOf(functionClass);
        Class<?> inputType = classOf(types[0], setup.inputTypeClassName, loader);
        for (var input : setup.inputs.entrySet()) {
            inputs.put(input.getKey(), schemas.choose(inputType, input.getValue()));
        }
        JavaType result = types[1].hasRawClass(CompletableFuture.class) ? types[1].containedTypeOrUnknown(0) : types[1];
        if (result.isTypeOrSubTypeOf(Record.class)) {
            result = result.findSuperType(Record.class).containedTypeOrUnknown(0);
        }
        Class<?> outputType = classOf(result, setup.outputTypeClassName, loader);
        boolean hasOutput = outputType != Void.class && setup.output.topic != null;
        output = hasOutput ? schemas.choose(outputType, setup.output) : null;
    }

    public static void main(String[] arguments) {
        Channel channel = new Channel();
        System.setIn(InputStream.nullInputStream());
        try {
            String json = new String(channel.receive().array(), StandardCharsets.UTF_8);
            Setup setup = new Gson().fromJson(json, Setup.class);
            ClassLoader loader = new PackageLoader(setup.paths);
            Thread.currentThread().setContextClassLoader(loader);
            Host host = new Host(channel, setup, loader);
            host.sendReady();
            if (!setup.checkOnly) {
                host.serve();
            }
        } catch (Throwable error) {
            die(channel, error);
        }
        // Threads that the function started must not keep the process alive.
        System.exit(0);
    }

    static void die(Channel channel, Throwable cause) {
        try {
            channel.send(Channel.Frame.FATAL, out -> out.text(describe(cause)));
        } finally {
            Runtime.getRuntime().halt(1);
        }
    }

    /** The stack trace, without the host's own frames. */
    static String describe(Throwable error) {
        boolean isWrapper = error instanceof InvocationTargetException || error instanceof ExecutionException;
        StringWriter text = new StringWriter();
        (isWrapper && error.getCause() != null ? error.getCause() : error).printStackTrace(new PrintWriter(text));
        return text.toString().lines()
            .filter(line -> !line.contains("at parkes.host."))
            .collect(Collectors.joining("\n"));
    }

    static Object instantiate(Class<?> type) throws ReflectiveOperationException {
        Constructor<?> constructor = type.getDeclaredConstructor();
        constructor.setAccessible(true);
        return constructor.newInstance();
    }

    private static JavaType[] typesOf(Class<?> type) throws NoSuchMethodException {
        Class<?> contract = Function.class.isAssignableFrom(type) ? Function.class : java.util.function.Function.class;
        if (!contract.isAssignableFrom(type)) {
            throw new IllegalArgumentException(type.getName() + " implements neither java.util.function.Function nor "
                + Function.class.getName() + "; windowed functions are not supported");
        }
        type.getDeclaredConstructor();
        JavaType known = TypeFactory.defaultInstance().constructType(type).findSuperType(contract);
        return new JavaType[] {known.containedTypeOrUnknown(0), known.containedTypeOrUnknown(1)};
    }

    private static Class<?> classOf(JavaType declared, String configured, ClassLoader loader)
            throws ClassNotFoundException {
        return configured == null ? declared.getRawClass() : Class.forName(configured, false, loader);
    }

    private void sendReady() {
        Map<String, Integer> inputIds = new HashMap<>();
        inputs.forEach((name, schema) -> inputIds.put(name, schemas.declare(schema)));
        int outputId = output == null ? Schemas.NONE : schemas.declare(output);
        boolean hasContext = Function.class.isAssignableFrom(functionClass);
        var ready = Map.of("inputs", inputIds, "output", outputId, "details", hasContext);
        channel.send(Channel.Frame.READY, out -> out.raw(new Gson().toJson(ready).getBytes(StandardCharsets.UTF_8)));
    }

    private void serve() throws Exception {
        Thread main = Thread.currentThread();
        Thread watcher = new Thread(() -> watch(main), "parkes-watcher");
        watcher.setDaemon(true);
        watcher.start();
        for (ByteBuffer frame = channel.receive(); frame != null; frame = channel.receive()) {
            run(new Batch(frame));
        }
        if (function != null) {
            function.close();
        }
    }

    private void run(Batch batch) throws Exception {
        this.batch = batch;
        context.begin(batch);
        channel.beginBatch();
        if (function == null) {
            function = start();
        }
        byte[][] results = new byte[batch.size][];
        String failure = callAll(results);
        int returned = context.call();
        channel.endBatch(out -> {
            out.text(failure).number(returned);
            for (int index = 0; index < returned; index++) {
                out.number(results[index] == null ? -1 : results[index].length);
            }
            for (int index = 0; index < returned; index++) {
                if (results[index] != null) {
                    out.raw(results[index]);
                }
            }
        });
    }

    /** Runs in the first batch, which is empty, so that `initialize` can use the state. */
    @SuppressWarnings("unchecked")
    private Function<Object, Object> start() throws Exception {
        Object instance = instantiate(functionClass);
        if (instance instanceof Function<?, ?> sdk) {
            sdk.initialize(context);
            return (Function<Object, Object>) sdk;
        }
        return (input, unused) -> ((java.util.function.Function<Object, Object>) instance).apply(input);
    }

    /** Stops at the first call that throws, and returns its stack trace. */
    private String callAll(byte[][] results) {
        Batch batch = this.batch;
        long deadline = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(setup.batchMillis);
        try {
            List<Schema<Object>> sourceSchemas = Arrays.stream(batch.sources).map(this::reader).toList();
            for (int index = 0; index < batch.size && (index == 0 || System.nanoTime() < deadline); index++) {
                Schema<Object> schema = sourceSchemas.get(batch.sourceIndex(index));
                Object value = decode(schema, batch.source(index), batch.payload(index));
                context.enter(value, schema);
                results[index] = encode(function.process(value, context));
                context.leave();
            }
            return null;
        } catch (OutOfMemoryError error) {
            throw error;
        } catch (Throwable error) {
            return describe(error);
        }
    }

    /** Schema versions are numbered by topic, so each topic has a schema object of its own. */
    private Schema<Object> reader(Batch.Source source) {
        return readers.computeIfAbsent(List.of(source.input(), source.topic()), key -> {
            Schema<Object> schema = inputs.get(source.input()).clone();
            if (schema.supportSchemaVersioning()) {
                schemas.attach(schema, source.topic());
            }
            return schema;
        });
    }

    private static Object decode(Schema<Object> schema, Batch.Source source, byte[] payload) {
        if (source.isNull()) {
            return null;
        }
        boolean isVersioned = schema.supportSchemaVersioning() && source.schemaVersion() != null;
        return isVersioned ? schema.decode(payload, source.schemaVersion()) : schema.decode(payload);
    }

    @SuppressWarnings("unchecked")
    private byte[] encode(Object returned) throws Exception {
        Object result = returned instanceof CompletableFuture<?> future ? future.get() : returned;
        if (result instanceof Record<?> record) {
            publish((Record<Object>) record);
            return null;
        }
        byte[] bytes = result == null || output == null ? null : output.encode(result);
        // A function may reuse its array in the next call.
        return bytes != null && bytes == result ? bytes.clone() : bytes;
    }

    private void publish(Record<Object> record) {
        String topic = record.getDestinationTopic().filter(name -> !name.isEmpty()).orElse(setup.output.topic);
        if (topic != null) {
            Schema<Object> schema = record.getSchema() == null ? output : record.getSchema();
            OutputMessage<Object> message = context.newOutputMessage(topic, schema);
            message.value(record.getValue());
            message.properties(record.getProperties() == null ? Map.of() : record.getProperties());
            record.getKey().ifPresent(message::key);
            message.publish(true);
        }
    }

    /** Reports where a slow call is, and ends the process when the worker is gone. */
    private void watch(Thread main) {
        ProcessHandle worker = ProcessHandle.current().parent().orElseThrow();
        Batch seenBatch = null;
        int seenCall = 0;
        try {
            for (; worker.isAlive(); Thread.sleep(WATCH_MILLIS)) {
                int call = context.call();
                if (channel.inBatch() && batch == seenBatch && call == seenCall) {
                    Throwable where = new Throwable();
                    where.setStackTrace(main.getStackTrace());
                    String stack = describe(where).lines().skip(1).collect(Collectors.joining("\n"));
                    channel.send(Channel.Frame.SLOW, out -> out.number(call).text(stack));
                }
                seenBatch = batch;
                seenCall = call;
            }
        } catch (InterruptedException error) {
            return;
        }
        Runtime.getRuntime().halt(1);
    }
}
