package zoocar;

import java.util.Map;
import java.util.concurrent.CountDownLatch;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.cloud.netflix.eureka.server.EnableEurekaServer;
import org.springframework.cloud.netflix.eureka.server.event.EurekaServerStartedEvent;
import org.springframework.context.event.EventListener;

/** A stand-alone Eureka server. */
@SpringBootApplication(proxyBeanMethods = false)
@EnableEurekaServer
public final class Main {
  // The registry opens on a thread of its own, possibly after the port does.
  private static final CountDownLatch OPEN = new CountDownLatch(1);

  @EventListener(EurekaServerStartedEvent.class)
  void opened() {
    OPEN.countDown();
  }

  public static void main(String[] args) {
    Peer.run(
        () -> {
          var environment = SpringApplication.run(Main.class, args).getEnvironment();
          OPEN.await();
          int port = environment.getRequiredProperty("local.server.port", Integer.class);
          Peer.serve(Map.of("port", port), Map.of());
        });
  }
}
