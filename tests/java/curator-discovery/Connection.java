package zoocar;

import java.util.concurrent.TimeUnit;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.retry.ExponentialBackoffRetry;

/** Curator's connection to the servers that the peer was given. */
final class Connection {
  private Connection() {}

  static CuratorFramework open() throws InterruptedException {
    var retry = new ExponentialBackoffRetry(100, 5);
    var client = CuratorFrameworkFactory.newClient(Peer.zookeeper(), retry);
    client.start();
    if (!client.blockUntilConnected(30, TimeUnit.SECONDS)) {
      client.close();
      throw new IllegalStateException("cannot reach " + Peer.zookeeper());
    }
    return client;
  }
}
