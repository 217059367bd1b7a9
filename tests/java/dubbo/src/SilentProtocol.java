package zoocar;

import org.apache.dubbo.common.URL;
import org.apache.dubbo.rpc.Exporter;
import org.apache.dubbo.rpc.Invocation;
import org.apache.dubbo.rpc.Invoker;
import org.apache.dubbo.rpc.Protocol;
import org.apache.dubbo.rpc.Result;
import org.apache.dubbo.rpc.protocol.AbstractInvoker;

/** A protocol that never connects, so that a consumer can hold providers that do not exist. */
public final class SilentProtocol implements Protocol {
  public SilentProtocol() {}

  @Override
  public int getDefaultPort() {
    return 0;
  }

  @Override
  public <T> Exporter<T> export(Invoker<T> invoker) {
    throw new UnsupportedOperationException();
  }

  @Override
  public <T> Invoker<T> refer(Class<T> type, URL url) {
    return new AbstractInvoker<T>(type, url) {
      @Override
      protected Result doInvoke(Invocation invocation) {
        throw new UnsupportedOperationException();
      }
    };
  }

  @Override
  public void destroy() {}
}
