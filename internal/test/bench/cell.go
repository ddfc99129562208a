package main

import (
	"cmp"
	"fmt"
	"net/netip"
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

// setting is what a cell's two hosts are like. Cells with the same one share a lab.
type setting struct {
	link      string
	ipv6      bool
	firewall  bool // both hosts have a stateful ruleset that drops by default
	base      bool // the listener is the base commit's tool
	baseDials bool // and so is the other end
}

// cell is one thing that is measured.
type cell struct {
	setting
	test                agent.Test
	transport, receiver string
	size                transport.Size
	peers               int
	load                int  // a pace, in percent of topLoad's rate
	churn               bool // the listener's routes change
	multicast           bool
}

func bytesOf(n int) transport.Size { return transport.Size{Min: n, Max: n} }

func rate(name string, size transport.Size) cell {
	return cell{setting: setting{link: plain}, test: agent.Rate, transport: name, size: size}
}

func roundTrip(name string) cell {
	return cell{setting: setting{link: plain}, test: agent.Latency, transport: name, size: small}
}

func server(name string, peers int) cell {
	return cell{setting: setting{link: plain}, test: agent.Peers, transport: name, size: small, peers: peers}
}

func benchmark(name string) cell { return cell{test: cost, transport: name} }

func (c cell) on(link string) cell     { c.link = link; return c }
func (c cell) to(receiver string) cell { c.receiver = receiver; return c }
func (c cell) at(load int) cell        { c.load = load; return c }
func (c cell) overIPv6() cell          { c.ipv6 = true; return c }
func (c cell) firewalled() cell        { c.firewall = true; return c }
func (c cell) churned() cell           { c.churn = true; return c }
func (c cell) toGroup() cell           { c.multicast = true; return c }

// onBase is c as the base commit runs it. A server keeps today's clients, so that
// both servers meet the same load.
func (c cell) onBase() cell {
	c.base = true
	c.baseDials = c.test != agent.Peers
	return c
}

// needsRings reports whether c is about the rings, although its transport may choose
// the socket. That is the better choice for runs of one size, which go as GSO, and
// for flows that end before a firewall has let them through.
func (c cell) needsRings() bool {
	return c.transport == "auto" && (c.size.Mixed() || c.test == agent.Peers && !c.firewall)
}

// long reports whether c has long runs, in few of the rounds. An idle endpoint's
// rare work would fall between short runs, and a million peers need the time.
func (c cell) long() bool { return c.test == agent.Idle || c.ipv6 }

const (
	longEvery, longStretch = 5, 25
	// pacedStretch makes up for the few datagrams of a paced run.
	pacedStretch = 2
	// admission is the time that a flow gets to pass the firewall before it is measured.
	// It is a default endpoint's warm-up, so a socket meets as full a conntrack table.
	admission = 300 * time.Millisecond
)

// group is from the block for documentation (RFC 6676).
var group = netip.MustParseAddr("233.252.0.1")

func (c cell) job(d time.Duration) (agent.Job, error) {
	t, err := transport.Lookup(c.transport)
	if err != nil {
		return agent.Job{}, err
	}
	j := agent.Job{
		Test: c.test, Transport: c.transport, Receiver: c.receiver, Size: c.size.Max,
		Batch: t.BestBatch(c.size), Flows: 1, Duration: d, Peers: c.peers,
	}
	if c.size.Mixed() {
		j.MinSize = c.size.Min
	}
	if c.multicast {
		j.Group = group
	}
	j.Lead = j.WarmUp()
	switch {
	case c.test == agent.Latency:
		j.Batch = 1
	case c.test == agent.Peers:
		j.Batch = requestBatch
	case c.firewall:
		j.Lead = admission
	}
	switch {
	case c.long():
		j.Duration *= longStretch
	case c.load > 0:
		j.Duration *= pacedStretch
	}
	return j, j.Check()
}

// requestBatch is the most requests that a server's clients send at once.
const requestBatch = 64

// String names c within a row, whose title has the test and the size.
func (c cell) String() string {
	name := c.transport
	add := func(on bool, text string) {
		if on {
			name += text
		}
	}
	add(c.receiver != "", " to "+c.receiver)
	add(cmp.Or(c.link, plain) != plain, " "+c.link)
	add(c.peers == 1, ", 1 peer")
	add(c.peers > 1 && c.peers != endless, fmt.Sprintf(", %d peers", c.peers))
	add(c.peers == endless, ", new flows")
	add(c.ipv6, ", IPv6")
	add(c.load > 0, fmt.Sprintf(" at %d %%", c.load))
	add(c.churn, ", route changes")
	add(c.multicast, ", multicast")
	add(c.firewall, ", firewall")
	add(c.base, ", base")
	return name
}

// fullName tells c from every other cell.
func (c cell) fullName() string {
	if c.test == cost {
		return fmt.Sprintf("%s: %v", c.test, c)
	}
	return fmt.Sprintf("%s, %v B: %v", c.test, c.size, c)
}
