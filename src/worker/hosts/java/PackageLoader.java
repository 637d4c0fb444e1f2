package parkes.host;

import java.io.IOException;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Path;
import java.util.List;

/** Prefers the package's own libraries, but for those whose types cross between the function and the host. */
final class PackageLoader extends URLClassLoader {
    private static final List<String> SHARED = List.of(
        "java.", "org.apache.pulsar.", "org.slf4j.",
        "org.apache.avro.", "com.fasterxml.jackson.", "com.google.protobuf.");

    PackageLoader(List<String> paths) throws IOException {
        super(new URL[0], PackageLoader.class.getClassLoader());
        for (String path : paths) {
            addURL(Path.of(path).toUri().toURL());
        }
    }

    @Override
    protected Class<?> loadClass(String name, boolean resolve) throws ClassNotFoundException {
        synchronized (getClassLoadingLock(name)) {
            Class<?> loaded = findLoadedClass(name);
            if (loaded != null) {
                return loaded;
            }
            try {
                return SHARED.stream().anyMatch(name::startsWith)
                    ? super.loadClass(name, resolve)
                    : getPlatformClassLoader().loadClass(name);
            } catch (ClassNotFoundException notInThePlatform) {
                boolean isOwn = findResource(name.replace('.', '/') + ".class") != null;
                return isOwn ? findClass(name) : super.loadClass(name, resolve);
            }
        }
    }
}
