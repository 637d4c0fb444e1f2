package parkes.host;

import java.util.List;
import java.util.Map;

/** What the worker tells a host at its start. Read by Gson, so numbers in the config are doubles, as in Pulsar. */
final class Setup {
    String tenant;
    String namespace;
    String name;
    String id;
    String version;
    int instance;
    int instances;
    List<String> paths;
    String className;
    Map<String, Object> userConfig;
    Map<String, Object> secrets;
    Map<String, Format> inputs;
    Format output;
    Map<String, Format> customOutputs;
    String inputTypeClassName;
    String outputTypeClassName;
    boolean logsToTopic;
    boolean checkOnly;
    long batchMillis;

    /** How the payloads of a topic are written. */
    static final class Format {
        /** Null for a pattern, and for the output of a function without one. */
        String topic;
        String schemaType;
        String serdeClassName;
        Map<String, String> schemaProperties = Map.of();
    }
}
