package zoocar;

import static java.nio.charset.StandardCharsets.UTF_8;
import static zoocar.Peer.text;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.recipes.cache.ChildData;
import org.apache.curator.framework.recipes.cache.CuratorCache;
import org.apache.curator.framework.recipes.cache.CuratorCacheAccessor;
import org.apache.curator.framework.recipes.cache.CuratorCacheListener;
import org.apache.curator.utils.ZKPaths;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.ZKUtil;
import org.apache.zookeeper.data.Stat;

/** Commands over bare nodes, which is all there is to the plain layout. */
final class Nodes {
  private final CuratorFramework client;
  private final Map<String, CuratorCache> caches = new HashMap<>();

  Nodes(CuratorFramework client) {
    this.client = client;
  }

  Map<String, Peer.Command> commands() {
    return Map.of(
        "create", this::create,
        "set", this::set,
        "delete", this::delete,
        "children", this::children,
        "tree", this::tree);
  }

  private Object create(JsonNode request) throws Exception {
    var mode = CreateMode.valueOf(request.path("mode").asText("EPHEMERAL"));
    var create = client.create().creatingParentsIfNeeded().withMode(mode);
    String path = text(request, "path");
    // Without data, Curator stores the client's address.
    return Map.of(
        "path", request.has("data") ? create.forPath(path, data(request)) : create.forPath(path));
  }

  private Object set(JsonNode request) throws Exception {
    client.setData().forPath(text(request, "path"), data(request));
    return Peer.OK;
  }

  private Object delete(JsonNode request) throws Exception {
    client.delete().deletingChildrenIfNeeded().forPath(text(request, "path"));
    return Peer.OK;
  }

  /** Answers from a watched cache, so a change shows only if its watch fired. */
  private Object children(JsonNode request) throws Exception {
    String path = text(request, "path");
    if (!caches.containsKey(path)) {
      var cache = CuratorCache.build(client, path);
      var loaded = new CountDownLatch(1);
      cache
          .listenable()
          .addListener(CuratorCacheListener.builder().forInitialized(loaded::countDown).build());
      cache.start();
      loaded.await();
      caches.put(path, cache);
    }
    var children = caches.get(path).stream().filter(CuratorCacheAccessor.parentPathFilter(path));
    return Map.of(
        "children",
        children.map(ChildData::getPath).map(ZKPaths::getNodeFromPath).sorted().toList());
  }

  private Object tree(JsonNode request) throws Exception {
    var zookeeper = client.getZookeeperClient().getZooKeeper();
    var paths = ZKUtil.listSubTreeBFS(zookeeper, text(request, "path"));
    var nodes = Peer.JSON.createArrayNode();
    for (String path : paths.stream().sorted().toList()) {
      var stat = new Stat();
      byte[] data = zookeeper.getData(path, false, stat);
      nodes
          .addObject()
          .put("path", path)
          .put("ephemeral", stat.getEphemeralOwner() != 0)
          .put("data", data == null ? null : new String(data, UTF_8));
    }
    return Map.of("nodes", nodes);
  }

  private static byte[] data(JsonNode request) {
    return request.required("data").isNull() ? null : text(request, "data").getBytes(UTF_8);
  }
}
