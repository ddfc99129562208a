package main

import (
	"context"
	"net"
	"sync/atomic"

	"github.com/xdpfab/xdpfab/dgram"
)

// The addresses of testenv's two hosts.
const (
	serverHost, peerHost = "198.18.0.1", "198.18.0.2"
	serverAddr, echoAddr = serverHost + ":4000", peerHost + ":4001"
)

// kind is what a program's sockets are.
type kind string

const (
	socket  kind = "socket"
	zero    kind = "zero Config"
	adapted kind = "dnsconn"
)

func (k kind) listen(addr string) (net.PacketConn, error) {
	if k == socket {
		return net.ListenPacket("udp", addr)
	}
	return dgram.Listen("udp", addr)
}

func (k kind) dial(addr string) (net.Conn, error) {
	if k == socket {
		return net.Dial("udp", addr)
	}
	return dgram.Dial("udp", addr)
}

// program is a server and the peer that loads it. Whichever of the two gets the
// results of the work counts them.
type program struct {
	title  string
	kinds  []kind  // the socket first
	target float64 // for the ratio of the rates

	// listen opens the server, and returns its loop.
	listen func(k kind, count *atomic.Uint64) (serve func() error, err error)
	// load runs on plain sockets. It need not return when ctx ends, unless it has something to check.
	load   func(ctx context.Context, count *atomic.Uint64) error
	checks bool
}

const noWorse, gains = 0.97, 1.5

var programs = []program{
	{title: "miekg/dns under dnsperf", kinds: []kind{socket, zero, adapted}, target: gains, listen: listenDNS, load: runDNSPerf, checks: true},
	{title: "statsd collector", kinds: []kind{socket, zero}, target: gains, listen: listenStatsd, load: sendMetrics},
	{title: "HTTP/3, small requests", kinds: []kind{socket, zero}, target: noWorse, listen: listenHTTP3, load: requestPages},
	{title: "HTTP/3, a download", kinds: []kind{socket, zero}, target: noWorse, listen: listenHTTP3, load: download},
	{title: "pion/turn relay", kinds: []kind{socket, zero}, target: noWorse, listen: listenTURN, load: callThroughTURN},
	{title: "wireguard-go", kinds: []kind{socket, zero}, target: noWorse, listen: listenWireGuard, load: fillTunnel},
	{title: "Proxy, a socket for each client", kinds: []kind{socket, zero}, target: noWorse, listen: listenProxy, load: visitProxy},
}

// together runs n copies of loop, and returns what the first to end does.
func together(n int, loop func() error) error {
	ended := make(chan error, n)
	for range n {
		go func() { ended <- loop() }()
	}
	return <-ended
}
