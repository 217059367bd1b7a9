// An xDS server made of go-control-plane's own parts, for the benchmark to set beside the agent.
//
// Its arguments are the address for xDS and the address for HTTP. A POST there gives it a DiscoveryResponse, whose
// resources it then serves. The linear cache is the library's cheapest: it tells only the streams that watch a resource.
package main

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"os"

	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	"github.com/envoyproxy/go-control-plane/pkg/server/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
)

type caches map[string]*cache.LinearCache

func (c caches) store(body io.Reader) error {
	encoded, err := io.ReadAll(body)
	if err != nil {
		return err
	}
	var response discovery.DiscoveryResponse
	if err := proto.Unmarshal(encoded, &response); err != nil {
		return err
	}
	for _, packed := range response.Resources {
		message, err := packed.UnmarshalNew()
		if err != nil {
			return err
		}
		if err := c[response.TypeUrl].UpdateResource(cache.GetResourceName(message), message); err != nil {
			return err
		}
	}
	return nil
}

func (c caches) ServeHTTP(writer http.ResponseWriter, request *http.Request) {
	if err := c.store(request.Body); err != nil {
		http.Error(writer, err.Error(), http.StatusBadRequest)
	}
}

// The benchmark's client sends its first request only once it has the stream's headers.
func sendHeadersFirst(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	if err := stream.SendHeader(metadata.MD{}); err != nil {
		return err
	}
	return handler(service, stream)
}

func main() {
	byType := caches{}
	mux := &cache.MuxCache{
		Classify: func(request *cache.Request) string { return request.TypeUrl },
		Caches:   map[string]cache.Cache{},
	}
	for _, typeURL := range []string{resource.ListenerType, resource.ClusterType, resource.EndpointType} {
		byType[typeURL] = cache.NewLinearCache(typeURL)
		mux.Caches[typeURL] = byType[typeURL]
	}
	listener, err := net.Listen("tcp", os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	grpcServer := grpc.NewServer(grpc.StreamInterceptor(sendHeadersFirst))
	discovery.RegisterAggregatedDiscoveryServiceServer(grpcServer, server.NewServer(context.Background(), mux, nil))
	go func() { log.Fatal(grpcServer.Serve(listener)) }()
	log.Fatal(http.ListenAndServe(os.Args[2], byType))
}
