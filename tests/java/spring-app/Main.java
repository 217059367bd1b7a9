package zoocar;

import static zoocar.Peer.text;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.Map;
import java.util.TreeMap;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.cloud.client.ServiceInstance;
import org.springframework.cloud.client.discovery.DiscoveryClient;
import org.springframework.cloud.client.loadbalancer.LoadBalanced;
import org.springframework.cloud.client.serviceregistry.Registration;
import org.springframework.cloud.client.serviceregistry.ServiceRegistry;
import org.springframework.context.ApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.core.env.Environment;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.client.RestTemplate;

/** One Spring Cloud app for both registries: the starter on the class path picks which. */
@SpringBootApplication(proxyBeanMethods = false)
@RestController
public final class Main {
  private final Environment environment;

  Main(Environment environment) {
    this.environment = environment;
  }

  @Bean
  @LoadBalanced
  static RestTemplate restTemplate() {
    return new RestTemplate();
  }

  @GetMapping("/")
  String whoAmI() {
    return environment.resolvePlaceholders("${spring.application.name}:${local.server.port}");
  }

  public static void main(String[] args) {
    Peer.run(
        () -> {
          // Eureka's instance id holds the configured port, so apps on port 0 would share one id.
          System.setProperty("port", String.valueOf(Peer.port()));
          serve(SpringApplication.run(Main.class, args));
        });
  }

  private static void serve(ApplicationContext context) throws Exception {
    var discovery = context.getBean(DiscoveryClient.class);
    var http = context.getBean(RestTemplate.class);
    Peer.serve(
        Map.of("port", context.getEnvironment().getProperty("local.server.port", Integer.class)),
        Map.of(
            "names", r -> Map.of("names", discovery.getServices().stream().sorted().toList()),
            "instances", r -> instances(discovery, r),
            "call", r -> call(http, r),
            "status", r -> setStatus(context, r)));
  }

  private static Object instances(DiscoveryClient discovery, JsonNode request) {
    var instances = discovery.getInstances(text(request, "name"));
    return Map.of("instances", instances.stream().map(Main::describe).toList());
  }

  private static Object describe(ServiceInstance instance) {
    return Peer.JSON
        .createObjectNode()
        .put("id", instance.getInstanceId())
        .put("host", instance.getHost())
        .put("port", instance.getPort())
        .put("secure", instance.isSecure())
        .put("uri", String.valueOf(instance.getUri()))
        .putPOJO("metadata", instance.getMetadata());
  }

  private static Object call(RestTemplate http, JsonNode request) {
    String url = "http://" + text(request, "name") + request.path("path").asText("/");
    var answers = new TreeMap<String, Integer>();
    for (int i = 0; i < request.path("times").asInt(1); i++) {
      answers.merge(String.valueOf(http.getForObject(url, String.class)), 1, Integer::sum);
    }
    return Map.of("answers", answers);
  }

  /** Does what the actuator's serviceregistry endpoint does. */
  private static Object setStatus(ApplicationContext context, JsonNode request) {
    @SuppressWarnings("unchecked") // Each starter pairs its registry with its own Registration.
    ServiceRegistry<Registration> registry = context.getBean(ServiceRegistry.class);
    registry.setStatus(context.getBean(Registration.class), text(request, "status"));
    return Peer.OK;
  }
}
