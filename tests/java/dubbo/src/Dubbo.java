package zoocar;

import java.nio.file.Files;
import org.apache.commons.io.FileUtils;
import org.apache.dubbo.config.ApplicationConfig;
import org.apache.dubbo.config.RegistryConfig;
import org.apache.dubbo.config.bootstrap.DubboBootstrap;

/** The set-up that the provider and the consumer share. */
final class Dubbo {
  interface Body {
    void run(DubboBootstrap bootstrap) throws Exception;
  }

  private Dubbo() {}

  static void run(String defaultName, Body body) {
    Peer.run(
        () -> {
          // Dubbo caches mappings and metadata under the home directory, across runs.
          var home = Files.createTempDirectory("dubbo");
          System.setProperty("user.home", home.toString());
          // At shutdown a provider would wait 10 s for its consumers to leave.
          System.getProperties().putIfAbsent("dubbo.service.shutdown.wait", "300");
          Loopback.pinLocalHost();

          var application = new ApplicationConfig(System.getProperty("name", defaultName));
          application.setQosEnable(false);
          var registry = new RegistryConfig("zookeeper://" + Peer.zookeeper());
          registry.setGroup(System.getProperty("registry-group"));
          var bootstrap = DubboBootstrap.getInstance().application(application).registry(registry);
          try {
            body.run(bootstrap);
          } finally {
            bootstrap.destroy();
            FileUtils.deleteQuietly(home.toFile());
          }
        });
  }
}
