// A server that answers any call with its id and the time, over gRPC or plain HTTP on one port.
// It speaks the line protocol of tests/java/README.md.
package main

import (
	"bufio"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

const http2Preface = "PRI"

var (
	id        = flag.String("id", "backend", "the name in its answers")
	port      = flag.Int("port", 0, "the port on loopback")
	isFailing = flag.Bool("failing", false, "fail every call with UNAVAILABLE or 503")
	calls     atomic.Int64
)

func takeCall() (string, error) {
	calls.Add(1)
	if *isFailing {
		return "", status.Errorf(codes.Unavailable, "%s is failing", *id)
	}
	return fmt.Sprintf("%s %d", *id, time.Now().UnixMicro()), nil
}

func serveGrpc(_ any, stream grpc.ServerStream) error {
	if err := stream.RecvMsg(&wrapperspb.StringValue{}); err != nil {
		return err
	}
	answer, err := takeCall()
	if err != nil {
		return err
	}
	return stream.SendMsg(wrapperspb.String(answer))
}

func servePlain(response http.ResponseWriter, _ *http.Request) {
	answer, err := takeCall()
	if err != nil {
		http.Error(response, err.Error(), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprint(response, answer)
}

// A branch is a listener that gets one protocol's connections.
type branch struct {
	net.Listener
	connections chan net.Conn
}

func (b branch) Accept() (net.Conn, error) { return <-b.connections, nil }

type peeked struct {
	net.Conn
	reader *bufio.Reader
}

func (p peeked) Read(buffer []byte) (int, error) { return p.reader.Read(buffer) }

func dispatch(connection net.Conn, http2, http1 branch) {
	reader := bufio.NewReader(connection)
	start, err := reader.Peek(len(http2Preface))
	switch {
	case err != nil:
		connection.Close()
	case string(start) == http2Preface:
		http2.connections <- peeked{connection, reader}
	default:
		http1.connections <- peeked{connection, reader}
	}
}

// gRPC has a server of its own, since net/http sends headers before a failure, and no client retries after those.
func serve(listener net.Listener) {
	http2 := branch{listener, make(chan net.Conn)}
	http1 := branch{listener, make(chan net.Conn)}
	go func() { log.Fatal(grpc.NewServer(grpc.UnknownServiceHandler(serveGrpc)).Serve(http2)) }()
	go func() { log.Fatal(http.Serve(http1, http.HandlerFunc(servePlain))) }()
	for {
		connection, err := listener.Accept()
		if err != nil {
			log.Fatal(err)
		}
		go dispatch(connection, http2, http1)
	}
}

func main() {
	flag.Parse()
	listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", *port))
	if err != nil {
		log.Fatal(err)
	}
	go serve(listener)
	fmt.Printf("READY {\"port\":%d}\n", listener.Addr().(*net.TCPAddr).Port)
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		fmt.Printf("{\"count\":%d}\n", calls.Load())
	}
}
