package zoocar;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.dubbo.common.URL;
import org.apache.dubbo.config.ReferenceConfig;
import org.apache.dubbo.config.bootstrap.DubboBootstrap;
import org.apache.dubbo.rpc.RpcContext;
import org.apache.dubbo.rpc.RpcException;
import org.apache.dubbo.rpc.cluster.Configurator;
import org.apache.dubbo.rpc.cluster.configurator.parser.ConfigParser;
import org.apache.dubbo.rpc.service.GenericService;

/** Says what Dubbo's own code makes of any providers and rules. */
public final class DubboOracle {
  /** The consumer of the interface that was asked about last. */
  private static ReferenceConfig<GenericService> consumer;

  private DubboOracle() {}

  public static void main(String[] args) {
    Dubbo.run("oracle", DubboOracle::serve);
  }

  private static void serve(DubboBootstrap bootstrap) throws Exception {
    // Without a reference, Dubbo would not start the application's registry.
    bootstrap.reference(reference("com.example.Unused")).start();
    Peer.serve(
        Map.of(), Map.of("configure", DubboOracle::configure, "route", DubboOracle::route));
  }

  /** The parameters that a Java provider would publish under some rules. */
  private static Object configure(JsonNode request) {
    var overrides = new ArrayList<URL>();
    request.path("overrides").forEach(url -> overrides.add(URL.valueOf(url.asText())));
    URL provider = apply(overrides, URL.valueOf(Peer.text(request, "url")));
    for (JsonNode file : request.path("files")) {
      provider = apply(parse(file.asText()), provider);
    }
    return Map.of("parameters", provider.getParameters());
  }

  /** Dubbo's listener ignores a file that its parser throws on. */
  private static List<URL> parse(String file) {
    try {
      return ConfigParser.parseConfigurators(file);
    } catch (RuntimeException e) {
      return List.of();
    }
  }

  private static URL apply(List<URL> rules, URL provider) {
    for (Configurator configurator : Configurator.toConfigurators(rules).orElse(List.of())) {
      provider = configurator.configure(provider);
    }
    return provider;
  }

  /** Gives the providers that a consumer would call with each set of attachments. */
  private static Object route(JsonNode request) {
    String name = Peer.text(request, "interface");
    if (consumer == null || !consumer.getInterface().equals(name)) {
      if (consumer != null) {
        consumer.destroy();
      }
      consumer = reference(name);
      consumer.setGroup(request.path("group").textValue());
      consumer.setVersion(request.path("version").textValue());
    }
    GenericService service = consumer.get();
    var lists = new ArrayList<Object>();
    for (JsonNode attachments : request.path("calls")) {
      for (var attachment : attachments.properties()) {
        RpcContext.getClientAttachment()
            .setAttachment(attachment.getKey(), attachment.getValue().asText());
      }
      lists.add(candidates(service));
      RpcContext.removeClientAttachment();
    }
    return Map.of("providers", lists);
  }

  private static Object candidates(GenericService service) {
    try {
      return service.$invoke("call", new String[0], new Object[0]);
    } catch (RpcException e) {
      if (e.getMessage().contains("No provider available")) {
        return List.of();
      }
      throw e;
    }
  }

  private static ReferenceConfig<GenericService> reference(String name) {
    var reference = new ReferenceConfig<GenericService>();
    reference.setInterface(name);
    reference.setGeneric("true");
    reference.setCheck(false);
    reference.setCluster("listing");
    return reference;
  }
}
