package zoocar;

import static zoocar.Peer.JSON;
import static zoocar.Peer.text;

import com.example.Details;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.Collection;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.state.ConnectionState;
import org.apache.curator.x.discovery.ServiceCache;
import org.apache.curator.x.discovery.ServiceDiscovery;
import org.apache.curator.x.discovery.ServiceDiscoveryBuilder;
import org.apache.curator.x.discovery.ServiceInstance;
import org.apache.curator.x.discovery.ServiceProvider;
import org.apache.curator.x.discovery.ServiceType;
import org.apache.curator.x.discovery.UriSpec;
import org.apache.curator.x.discovery.details.InstanceSerializer;
import org.apache.curator.x.discovery.details.ServiceCacheListener;

/** Commands over curator-x-discovery. */
final class Discovery {
  private static final Map<String, Class<?>> PAYLOADS =
      Map.of(
          "void", Void.class,
          "object", Object.class,
          "map", Map.class,
          "string", String.class,
          "typed", Details.class);

  /** Curator ties a ServiceDiscovery to one root, payload class and serializer. */
  private record Scope(String root, Class<?> payload, boolean writesEnabled) {
    static Scope of(JsonNode request) {
      String name = request.path("class").asText(request.has("payload") ? "object" : "void");
      if (!PAYLOADS.containsKey(name)) {
        throw new IllegalArgumentException("class must be one of " + PAYLOADS.keySet());
      }
      String root = request.path("root").asText("/services");
      return new Scope(root, PAYLOADS.get(name), request.has("enabled"));
    }
  }

  private record Service(Scope scope, String name) {
    static Service of(JsonNode request) {
      return new Service(Scope.of(request), text(request, "name"));
    }
  }

  private record Registration(ServiceDiscovery<Object> owner, ServiceInstance<Object> instance) {}

  private final CuratorFramework client;
  private final Function<Class<Object>, InstanceSerializer<Object>> fullSerializer;
  private final Map<Scope, ServiceDiscovery<Object>> discoveries = new HashMap<>();
  private final Map<Service, ServiceCache<Object>> caches = new HashMap<>();
  private final Map<Service, ServiceProvider<Object>> providers = new HashMap<>();
  private final Map<List<String>, Registration> registrations = new HashMap<>();

  /** The function gives a serializer that writes "enabled", which Curator 5's default one drops. */
  Discovery(
      CuratorFramework client, Function<Class<Object>, InstanceSerializer<Object>> fullSerializer) {
    this.client = client;
    this.fullSerializer = fullSerializer;
  }

  Map<String, Peer.Command> commands() {
    return Map.of(
        "register", this::register,
        "unregister", this::unregister,
        "names", r -> Map.of("names", discovery(r).queryForNames().stream().sorted().toList()),
        "query", r -> list(discovery(r).queryForInstances(text(r, "name"))),
        "cache", r -> list(cache(r).getInstances()),
        "provider", r -> list(provider(r).getAllInstances()),
        "pick", r -> JSON.createObjectNode().set("instance", describe(provider(r).getInstance())),
        "load", this::load,
        "watch", this::watch);
  }

  private Object register(JsonNode request) throws Exception {
    var builder =
        ServiceInstance.builder()
            .name(text(request, "name"))
            .address(request.path("address").asText("127.0.0.1"))
            .serviceType(ServiceType.valueOf(request.path("serviceType").asText("DYNAMIC")))
            .enabled(request.path("enabled").asBoolean(true))
            .payload(JSON.convertValue(request.get("payload"), Scope.of(request).payload()));
    if (request.has("id")) {
      builder.id(text(request, "id"));
    }
    if (request.has("port")) {
      builder.port(request.get("port").asInt());
    }
    if (request.has("sslPort")) {
      builder.sslPort(request.get("sslPort").asInt());
    }
    if (request.has("uriSpec")) {
      builder.uriSpec(new UriSpec(text(request, "uriSpec")));
    }
    var instance = builder.build();
    var owner = discovery(request);
    if (request.path("update").asBoolean()) {
      owner.updateService(instance);
    } else {
      owner.registerService(instance);
    }
    registrations.put(
        List.of(instance.getName(), instance.getId()), new Registration(owner, instance));
    return describe(instance);
  }

  private Object unregister(JsonNode request) throws Exception {
    var registration = registrations.remove(List.of(text(request, "name"), text(request, "id")));
    if (registration == null) {
      throw new IllegalArgumentException("not registered by this peer");
    }
    registration.owner().unregisterService(registration.instance());
    return Peer.OK;
  }

  private Object load(JsonNode request) throws Exception {
    try (var cache = newCache(request)) {
      long start = System.nanoTime();
      cache.start();
      long micros = (System.nanoTime() - start) / 1000;
      return Map.of("count", cache.getInstances().size(), "micros", micros);
    }
  }

  private Object watch(JsonNode request) throws Exception {
    String name = text(request, "name");
    var cache = cache(request);
    cache.addListener(
        new ServiceCacheListener() {
          @Override
          public void cacheChanged() {
            // Read first, as counting copies the whole list.
            long at = ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
            int count = cache.getInstances().size();
            Peer.print(Map.of("event", "changed", "name", name, "count", count, "at", at));
          }

          @Override
          public void stateChanged(CuratorFramework source, ConnectionState state) {}
        });
    return Map.of("count", cache.getInstances().size());
  }

  private ServiceDiscovery<Object> discovery(JsonNode request) throws Exception {
    var scope = Scope.of(request);
    if (!discoveries.containsKey(scope)) {
      @SuppressWarnings("unchecked") // Curator checks payloads against the class at run time.
      var payload = (Class<Object>) scope.payload();
      var builder = ServiceDiscoveryBuilder.builder(payload).client(client).basePath(scope.root());
      if (scope.writesEnabled()) {
        builder.serializer(fullSerializer.apply(payload));
      }
      var discovery = builder.build();
      discovery.start();
      discoveries.put(scope, discovery);
    }
    return discoveries.get(scope);
  }

  private ServiceCache<Object> newCache(JsonNode request) throws Exception {
    return discovery(request).serviceCacheBuilder().name(text(request, "name")).build();
  }

  private ServiceCache<Object> cache(JsonNode request) throws Exception {
    var service = Service.of(request);
    if (!caches.containsKey(service)) {
      var cache = newCache(request);
      cache.start();
      caches.put(service, cache);
    }
    return caches.get(service);
  }

  private ServiceProvider<Object> provider(JsonNode request) throws Exception {
    var service = Service.of(request);
    if (!providers.containsKey(service)) {
      var provider = discovery(request).serviceProviderBuilder().serviceName(service.name()).build();
      provider.start();
      providers.put(service, provider);
    }
    return providers.get(service);
  }

  private static Object list(Collection<ServiceInstance<Object>> instances) {
    var sorted = instances.stream().sorted(Comparator.comparing(i -> String.valueOf(i.getId())));
    return Map.of("instances", sorted.map(Discovery::describe).toList());
  }

  private static ObjectNode describe(ServiceInstance<Object> instance) {
    if (instance == null) {
      return null;
    }
    Object payload = instance.getPayload();
    return JSON.createObjectNode()
        .put("name", instance.getName())
        .put("id", instance.getId())
        .put("address", instance.getAddress())
        .put("port", instance.getPort())
        .put("sslPort", instance.getSslPort())
        .put("serviceType", String.valueOf(instance.getServiceType()))
        .put("enabled", instance.isEnabled())
        .put("registrationTimeUTC", instance.getRegistrationTimeUTC())
        .put("uri", instance.buildUriSpec())
        .put("payloadClass", payload == null ? null : payload.getClass().getName())
        .putPOJO("payload", payload);
  }
}
