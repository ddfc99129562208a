package main

import (
	"fmt"
	"time"

	"github.com/xdpfab/xdpfab/internal/tool/perf/agent"
	"github.com/xdpfab/xdpfab/internal/tool/perf/transport"
)

// The links, as a lab names them.
const (
	plain     = "default"
	tuned     = "tuned"
	segmented = "segmented"
)

// cost is the test of a cell that is a Go benchmark, which its transport names.
const cost agent.Test = "cost"

// cell is one thing that is measured.
type cell struct {
	test      agent.Test
	transport string
	link      string
	size      int
	peers     int
}

func rate(name string, size int, link string) cell {
	return cell{test: agent.Rate, transport: name, link: link, size: size}
}

func roundTrip(name string) cell {
	return cell{test: agent.Latency, transport: name, link: plain, size: 64}
}

func listener(peers int) cell {
	return cell{test: agent.Peers, transport: "xdp", link: plain, size: 64, peers: peers}
}

func benchmark(name string) cell { return cell{test: cost, transport: name} }

var idle = cell{test: agent.Idle, transport: "xdp", link: plain, size: 64}

func (c cell) job(d time.Duration) (agent.Job, error) {
	t, err := transport.Lookup(c.transport)
	if err != nil {
		return agent.Job{}, err
	}
	j := agent.Job{Test: c.test, Transport: c.transport, Size: c.size, Batch: t.BestBatch(transport.Size{Min: c.size, Max: c.size}), Flows: 1, Duration: d, Peers: c.peers}
	if c.test == agent.Latency {
		j.Batch = 1
	}
	return j, j.Check()
}

func (c cell) String() string {
	switch {
	case c.peers == 1:
		return "1 peer"
	case c.peers > 1:
		return fmt.Sprintf("%d peers", c.peers)
	case c.link == tuned || c.link == segmented:
		return c.transport + " " + c.link
	}
	return c.transport
}

// target bounds the ratio of a's figure to b's, or without b, a's in percent.
type target struct {
	a, b   cell
	p99    bool // in place of the cells' main figure
	bound  float64
	atMost bool
}

// row is a group of targets, with what else belongs in their picture.
type row struct {
	name, title string
	targets     []target
	beside      []cell
}

func atLeast(bound float64, a, b cell) target { return target{a: a, b: b, bound: bound} }
func atMost(bound float64, a, b cell) target  { return target{a: a, b: b, bound: bound, atMost: true} }

var rows = []row{
	{"rate64", "Rate, 64 B", []target{
		atLeast(3.5, rate("xdp", 64, plain), rate("udp", 64, plain)),
		atLeast(1.8, rate("xdp", 64, plain), rate("mmsg", 64, plain)),
		atLeast(0.95, rate("xdp", 64, plain), rate("raw", 64, plain)),
	}, []cell{rate("framed", 64, plain)}},
	{"rate1400", "Rate, 1400 B", []target{
		atLeast(3.3, rate("xdp", 1400, plain), rate("udp", 1400, plain)),
		atLeast(1.7, rate("xdp", 1400, plain), rate("mmsg", 1400, plain)),
		atLeast(0.9, rate("xdp", 1400, plain), rate("raw", 1400, plain)),
	}, nil},
	{"tuned", "Rate, tuned, 64 B", []target{
		atLeast(3, rate("xdp", 64, tuned), rate("mmsg", 64, tuned)),
		atLeast(1, rate("xdp", 64, tuned), rate("gso", 64, segmented)),
	}, []cell{rate("raw", 64, tuned)}},
	{"packed", "Packed 64 B messages", []target{
		atLeast(20, rate("packed", 64, plain), rate("mmsg", 64, plain)),
		atLeast(1, rate("packed", 64, tuned), rate("gso", 64, plain)),
	}, []cell{rate("kernel", 64, plain)}},
	{"kernel", "Kernel path, 1400 B", []target{
		atLeast(0.8, rate("kernel", 1400, plain), rate("gso", 1400, plain)),
	}, []cell{rate("gso", 1400, segmented)}},
	{"latency", "Round trip, 64 B", []target{
		atLeast(8, roundTrip("udp"), roundTrip("xdp")),
		atLeast(1.25, roundTrip("udp-spin"), roundTrip("xdp")),
		{a: roundTrip("udp-spin"), b: roundTrip("xdp"), p99: true, bound: 1},
	}, []cell{roundTrip("raw")}},
	{"peers", "Replies of a listener", []target{
		atLeast(0.8, listener(10000), listener(1)),
	}, nil},
	{"cost", "Own cost, 64 B", []target{
		atMost(3, benchmark("Send"), benchmark("Copy")),
		atMost(2, benchmark("Recv"), benchmark("Copy")),
	}, nil},
	{"idle", "Idle endpoint", []target{
		atMost(0.5, idle, cell{}),
	}, nil},
}
