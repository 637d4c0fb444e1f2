package parkes.host;

import org.slf4j.Marker;
import org.slf4j.event.Level;
import org.slf4j.helpers.LegacyAbstractLogger;
import org.slf4j.helpers.MessageFormatter;

/** Writes to the function's log, and to its log topic if it has one. */
@SuppressWarnings("serial")
final class FunctionLogger extends LegacyAbstractLogger {
    private final Channel channel;
    private final boolean logsToTopic;

    FunctionLogger(Channel channel, Setup setup) {
        this.channel = channel;
        logsToTopic = setup.logsToTopic;
        name = "function-" + setup.name;
    }

    @Override
    protected void handleNormalizedLoggingCall(
            Level level, Marker marker, String pattern, Object[] values, Throwable cause) {
        String message = MessageFormatter.basicArrayFormat(pattern, values);
        System.err.println(level + " " + message + (cause == null ? "" : "\n" + Host.describe(cause)));
        if (logsToTopic) {
            channel.send(Channel.Frame.LOG, out -> out.text(level.name()).text(String.valueOf(message)));
        }
    }

    @Override protected String getFullyQualifiedCallerName() { return null; }
    @Override public boolean isTraceEnabled() { return false; }
    @Override public boolean isDebugEnabled() { return false; }
    @Override public boolean isInfoEnabled() { return true; }
    @Override public boolean isWarnEnabled() { return true; }
    @Override public boolean isErrorEnabled() { return true; }
}
