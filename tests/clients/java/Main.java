import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.util.*;
import java.util.concurrent.*;

/** Runs every public method of the groups as a case, many at once. An argument is a regex that picks cases. */
public class Main {
    static final List<Class<? extends Fixture>> GROUPS = Fixture.KEYS != null ? List.of(Access.class)
            : List.of(Limits.class, Subscriptions.class, Acks.class, Retries.class, Producers.class, Topics.class,
                    Schemas.class, Admin.class);

    public static void main(String[] args) throws Exception {
        java.util.logging.LogManager.getLogManager().reset(); // Netty complains of each client that is shut down.
        String wanted = ".*(" + (args.length > 0 ? args[0] : "") + ").*";
        ExecutorService pool = Executors.newFixedThreadPool(12);
        Map<String, Future<?>> cases = new LinkedHashMap<>();
        for (Class<? extends Fixture> group : GROUPS) {
            for (Method method : group.getDeclaredMethods()) {
                String name = group.getName() + "." + method.getName();
                if (Modifier.isPublic(method.getModifiers()) && name.matches(wanted)) {
                    cases.put(name, pool.submit(() -> run(group, method)));
                }
            }
        }
        int failed = 0;
        for (Map.Entry<String, Future<?>> running : cases.entrySet()) {
            try {
                running.getValue().get(150, TimeUnit.SECONDS);
            } catch (ExecutionException | TimeoutException error) {
                running.getValue().cancel(true);
                report(running.getKey(), error);
                failed++;
            }
        }
        System.out.printf("%d passed, %d failed%n", cases.size() - failed, failed);
        System.exit(failed == 0 && !cases.isEmpty() ? 0 : 1);
    }

    static Object run(Class<? extends Fixture> group, Method method) throws Exception {
        try (Fixture fixture = group.getDeclaredConstructor().newInstance()) {
            fixture.open();
            return method.invoke(fixture);
        }
    }

    static void report(String name, Throwable error) {
        while (error instanceof ExecutionException || error instanceof InvocationTargetException) {
            error = error.getCause();
        }
        System.out.println("FAILED " + name + ": " + error);
        for (StackTraceElement frame : error.getStackTrace()) {
            if (!frame.getClassName().contains(".") && !frame.getClassName().equals("Main")) {
                System.out.println("    at " + frame);
            }
        }
    }
}
