package zoocar;

import java.util.ArrayList;
import java.util.List;
import org.apache.dubbo.common.URL;
import org.apache.dubbo.rpc.AsyncRpcResult;
import org.apache.dubbo.rpc.Invocation;
import org.apache.dubbo.rpc.Invoker;
import org.apache.dubbo.rpc.Result;
import org.apache.dubbo.rpc.cluster.Directory;
import org.apache.dubbo.rpc.cluster.LoadBalance;
import org.apache.dubbo.rpc.cluster.support.AbstractClusterInvoker;
import org.apache.dubbo.rpc.cluster.support.wrapper.AbstractCluster;

/** Answers a call with the providers that the load balancer would have chosen among. */
public final class ListingCluster extends AbstractCluster {
  public ListingCluster() {}

  @Override
  protected <T> AbstractClusterInvoker<T> doJoin(Directory<T> directory) {
    return new AbstractClusterInvoker<T>(directory) {
      @Override
      protected Result doInvoke(Invocation call, List<Invoker<T>> routed, LoadBalance balancer) {
        var providers = new ArrayList<String>();
        for (Invoker<T> invoker : routed) {
          URL url = invoker.getUrl();
          int weight = Math.max(0, url.getMethodParameter(call.getMethodName(), "weight", 100));
          providers.add(url.getProtocol() + "://" + url.getAddress() + " " + weight);
        }
        return AsyncRpcResult.newDefaultAsyncResult(providers, call);
      }
    };
  }
}
