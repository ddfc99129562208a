package main

import (
	"fmt"
	"time"

	"github.com/xdpfab/xdpfab/internal/tool/perf"
	"github.com/xdpfab/xdpfab/internal/tool/perf/agent"
	"github.com/xdpfab/xdpfab/internal/tool/perf/transport"
)

// goBenchmark is the test of a cell that is a Go benchmark.
const goBenchmark agent.Test = "benchmark"

// setting is what a cell's two hosts are like. Cells with the same one share a lab.
type setting struct {
	firewall  bool // both hosts have a stateful ruleset that drops by default
	base      bool // the listener is the base commit's tool
	baseDials bool // and so is the other end
}

// cell is one thing that is measured.
type cell struct {
	setting
	test      agent.Test
	transport string // or the name of a Go benchmark
	calls     transport.Calls
	coalesce  bool
	size      transport.Size
	windowed  bool // a stream's sender is held back to what the receiver has room for

	// A server has peers, and the requests that they keep in flight.
	peers, inFlight int
	pace            float64 // requests a second; 0 is unpaced

	// A Go benchmark has a test binary, and the unit of its figure.
	binary, unit string
}

func between(smallest, largest int) transport.Size {
	return transport.Size{Min: smallest, Max: largest}
}
func bytesOf(n int) transport.Size { return between(n, n) }

func stream(name string, size transport.Size) cell {
	return cell{test: agent.Rate, transport: name, size: size}
}

func roundTrip(name string) cell { return cell{test: agent.Latency, transport: name, size: small} }

func server(name string, size transport.Size, peers int) cell {
	const keepsBothBusy = 1024
	return cell{test: agent.Peers, transport: name, size: size, peers: peers, inFlight: keepsBothBusy}
}

func benchmark(binary, name, unit string) cell {
	return cell{test: goBenchmark, transport: name, binary: binary, unit: unit}
}

// on is the same work on another transport.
func (c cell) on(name string) cell {
	c.transport = name
	c.coalesce = false
	return c
}

func (c cell) by(calls transport.Calls) cell {
	c.calls = calls
	return c
}

func (c cell) withWindow() cell {
	c.windowed = true
	return c
}

func (c cell) firewalled() cell {
	c.firewall = true
	return c
}

// onBase is c as the base commit runs it, if its tool can. A server keeps today's
// clients, so that both servers meet the same load.
func (c cell) onBase() (cell, bool) {
	c.base = true
	c.baseDials = c.test != agent.Peers
	return c, c.calls == "" && c.test != goBenchmark
}

const (
	// settle outlasts the 200 ms in which a default endpoint finds its path.
	settle = 300 * time.Millisecond
	// quicBurst is how many packets quic-go hands to the socket at once.
	quicBurst = 16
	// requestBatch is the most requests that a server's clients send at once.
	requestBatch = 64
)

// plan returns a run of c that is measured for d.
func (c cell) plan(site perf.Site, d time.Duration) (perf.Plan, error) {
	t, err := transport.Lookup(c.transport)
	if err != nil {
		return perf.Plan{}, err
	}
	j := agent.Job{
		Test: c.test, Transport: c.transport, Calls: c.calls, Coalesce: c.coalesce, Size: c.size.Max,
		Batch: t.BestBatch(c.size), Flows: 1, Duration: d, Peers: c.peers, Window: c.inFlight, Rate: c.pace,
		Windowless: c.test == agent.Rate && !c.windowed,
	}
	if c.size.Mixed() {
		j.MinSize = c.size.Min
	}
	switch {
	case c.test == agent.Latency:
		j.Batch = 1
	case c.test == agent.Peers:
		j.Batch = requestBatch
	case c.calls == transport.Segment:
		j.Batch = quicBurst
	}
	run := perf.Case{Site: site, Job: j}
	if c.test == agent.Rate && j.WarmUp() > 0 {
		run.Settle = min(settle, 2*d)
	} else if c.firewall {
		run.Job.Lead = settle // so a socket meets as full a conntrack table as an endpoint
	}
	return perf.Plan{Cases: []perf.Case{run}, Rounds: 1}, j.Check()
}

// name tells c from the others of its row.
func (c cell) name() string {
	if c.base {
		return "base"
	}
	return c.transport
}

// String tells c from every other cell.
func (c cell) String() string {
	if c.test == goBenchmark {
		return "Benchmark" + c.transport
	}
	name := fmt.Sprintf("%s of %s, %v B", c.test, c.transport, c.size)
	add := func(on bool, text string) {
		if on {
			name += ", " + text
		}
	}
	add(c.calls != "", string(c.calls))
	add(c.coalesce, "Coalesce")
	add(c.windowed, "windowed")
	add(c.peers > 0, fmt.Sprintf("%d peers, %d in flight", c.peers, c.inFlight))
	add(c.pace > 0, fmt.Sprintf("%g a second", c.pace))
	add(c.firewall, "firewall")
	add(c.base, "base")
	return name
}
