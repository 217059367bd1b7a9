// Calls a service ten times a second, at the instances that the local agent lists. It needs Go 1.21 or later.
//
// Usage: go run caller.go SERVICE PATH
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"math"
	"math/rand"
	"net"
	"net/http"
	"net/url"
	"os"
	"sort"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

const attempts = 3

// Unlike the default transport, this one ignores proxy variables.
var transport = &http.Transport{IdleConnTimeout: time.Minute}

type instance struct {
	Address string
	Port    int
	Weight  float64
	rank    float64
}

type list struct {
	Index     uint64
	Instances []instance
}

func get(address string, timeout time.Duration) ([]byte, error) {
	client := http.Client{Transport: transport, Timeout: timeout}
	reply, err := client.Get(address)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	if reply.StatusCode/100 != 2 {
		return nil, errors.New(reply.Status)
	}
	return io.ReadAll(reply.Body)
}

// follow stores the service's list in current, and then each new one.
func follow(agent, name string, current *atomic.Pointer[list]) {
	var index uint64
	for {
		var next list
		address := fmt.Sprintf("%s/v1/services/%s?index=%d&wait=30s", agent, url.PathEscape(name), index)
		body, err := get(address, 40*time.Second)
		if err == nil {
			err = json.Unmarshal(body, &next)
		}
		if err != nil {
			// An agent that is away says nothing about the instances.
			log.Printf("keeping the last list: %v", err)
			time.Sleep(time.Second)
			continue
		}
		index = next.Index
		current.Store(&next)
	}
}

// shuffle orders a copy of the instances at random, so that each comes first in proportion to its weight.
func shuffle(instances []instance) []instance {
	var ranked []instance
	for _, one := range instances {
		one.rank = math.Pow(rand.Float64(), 1/one.Weight)
		ranked = append(ranked, one)
	}
	sort.Slice(ranked, func(a, b int) bool { return ranked[a].rank > ranked[b].rank })
	return ranked
}

// call tries another instance after a failure, so the call must be safe to repeat.
func call(instances []instance, path string) ([]byte, error) {
	failure := errors.New("the service has no instance")
	for _, one := range shuffle(instances)[:min(attempts, len(instances))] {
		host := net.JoinHostPort(one.Address, strconv.Itoa(one.Port))
		body, err := get("http://"+host+path, 5*time.Second)
		if err == nil {
			return body, nil
		}
		failure = err
	}
	return nil, failure
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("Usage: go run caller.go SERVICE PATH")
	}
	agent := strings.TrimRight(os.Getenv("ZOOCAR_URL"), "/")
	if agent == "" {
		agent = "http://127.0.0.1:8761"
	}
	var current atomic.Pointer[list]
	go follow(agent, os.Args[1], &current)
	for range time.Tick(100 * time.Millisecond) {
		known := current.Load()
		if known == nil {
			continue
		}
		body, err := call(known.Instances, os.Args[2])
		if err != nil {
			fmt.Println("failed:", err)
			continue
		}
		fmt.Println(strings.TrimSpace(string(body)))
	}
}
