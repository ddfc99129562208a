package main

import (
	"fmt"
	"slices"

	"github.com/xdpfab/xdpfab/internal/tool/perf/transport"
)

// row holds one figure of the library against those of its rivals.
type row struct {
	name    string // for -rows
	title   string
	subject cell
	rivals  []rival
	cpu     bool    // the figure is the server's CPU time for each reply
	maxLoss float64 // the share from which the row is missed; 0 for any

	// overRelease is the target for the ratio to the base, if that is the release.
	overRelease float64
}

// rival has the target for the subject's figure over its own, or 0 if that is only shown.
// Without a cell, the target is for the subject's figure itself.
type rival struct {
	cell
	target float64
}

const (
	// release is the commit that the targets name as their base.
	release = "21c5c8d"
	// endless is more peers than a run has requests, so each flow has one datagram.
	endless = 1 << 28
	// noLoss and littleLoss are for a sender with a window, and one without.
	noLoss, littleLoss = 0.001, 0.005
	// noWorse is the target against a socket that does the same.
	noWorse = 0.97
)

var (
	small, quic, mixed = bytesOf(64), bytesOf(1200), between(64, 1200)

	mixedStream = stream("auto", mixed)
	polled      = stream("xdp-poll", small)
	coalescing  = func() cell {
		c := server("auto", small, 1000).by(transport.FromTo)
		c.inFlight = 64
		c.coalesce = true
		return c
	}()
)

// section is a table of the page.
type section struct {
	name string
	rows []row
}

var sections = []section{
	{"streams", slices.Concat(mixedRows(), equalRows(), pollRows())},
	{"servers", slices.Concat(serverRows(), pacedRows(), costRows())},
	{"calls", slices.Concat(streamCallRows(), serverCallRows())},
}

func mixedRows() []row {
	c, held := mixedStream, mixedStream.withWindow()
	return []row{
		{
			name: "mixed", title: "64-1200 B", subject: c, maxLoss: littleLoss, overRelease: 2,
			rivals: []rival{{c.on("raw"), 2}, {c.on("mmsg"), 4.5}, {c.on("mmsg-poll"), 0}},
		},
		{name: "window", title: "64-1200 B, windowed", subject: held, maxLoss: noLoss, rivals: []rival{{held.on("mmsg"), 0}}},
		{name: "firewall", title: "64-1200 B, firewall", subject: c.firewalled(), maxLoss: littleLoss, rivals: []rival{{c, 0.9}}},
	}
}

func equalRows() (rows []row) {
	for _, size := range []transport.Size{small, quic} {
		c, held := stream("auto", size), stream("auto", size).withWindow()
		rows = append(rows,
			row{name: "equal", title: fmt.Sprintf("%v B", size), subject: c, rivals: []rival{{c.on("gso"), 0.9}}},
			row{name: "window", title: fmt.Sprintf("%v B, windowed", size), subject: held, maxLoss: noLoss, rivals: []rival{{held.on("gso"), 0}}})
	}
	c := stream("auto", quic).withWindow().by(transport.Segment) // QUIC has a window
	return append(rows, row{
		name: "segment", title: "1200 B, windowed, UDP_SEGMENT and ReadBatch", subject: c, maxLoss: noLoss,
		rivals: []rival{{c.on("udp"), 0.95}},
	})
}

func pollRows() []row {
	c, held := polled, polled.withWindow()
	return []row{
		{name: "poll", title: "64 B, BusyPoll", subject: c, maxLoss: littleLoss, rivals: []rival{{c.on("mmsg"), 5}, {c.on("mmsg-poll"), 0}}},
		{name: "window", title: "64 B, BusyPoll, windowed", subject: held, maxLoss: noLoss, rivals: []rival{{held.on("mmsg"), 0}}},
	}
}

func serverRows() []row {
	const level = 1.05 // of two round trips, given their spread
	trip := roundTrip("auto")
	flows := server("auto", small, endless).by(transport.FromTo).firewalled()
	return []row{
		{
			name: "latency", title: "Round trip, median", subject: trip, maxLoss: noLoss, overRelease: level,
			rivals: []rival{{trip.on("udp"), 0}, {trip.on("udp-spin"), 0}},
		},
		{name: "coalesce", title: "Coalesce, 64 in flight", subject: coalescing, maxLoss: noLoss, rivals: []rival{{coalescing.on("udp"), 2}}},
		{name: "firewall", title: "A new flow each, firewall", subject: flows, maxLoss: noLoss, rivals: []rival{{flows.on("udp"), 0.9}}},
	}
}

func pacedRows() (rows []row) {
	for _, pace := range []float64{20e3, 100e3} {
		c := server("auto", small, 1000).by(transport.FromTo)
		c.pace = pace
		rows = append(rows, row{
			name: "paced", title: fmt.Sprintf("CPU time at %g a second", pace), subject: c, cpu: true, maxLoss: noLoss,
			rivals: []rival{{c.on("udp"), 1}},
		})
	}
	return rows
}

func costRows() []row {
	cost := func(name string) cell { return benchmark("cost.test", name, "ns/op") }
	return []row{
		{name: "cost", title: "Own cost of an echo by Post", subject: cost("CostEchoPost"), rivals: []rival{{cost("CostEcho"), 0.65}}},
		{name: "cost", title: "Poller.Wait, 1,000 against 10", subject: benchmark("setup.test", "Poller", "1000/10"), rivals: []rival{{target: 2}}},
	}
}

// The rows for the calls have sizes and peer counts that nothing was tuned to.
func streamCallRows() (rows []row) {
	for _, calls := range []transport.Calls{transport.ReadWrite, transport.Msg, transport.Batch, transport.Send, transport.Post} {
		for _, size := range []transport.Size{between(19, 173), between(811, 1453)} {
			c := stream("auto", size).by(calls)
			socket := c.on("udp")
			if calls == transport.Send || calls == transport.Post {
				socket = stream("mmsg", size)
			}
			rows = append(rows, row{
				name: "streams", title: fmt.Sprintf("%s, %v B", calls, size), subject: c, maxLoss: littleLoss,
				rivals: []rival{{socket, noWorse}},
			})
		}
	}
	return rows
}

func serverCallRows() (rows []row) {
	for _, calls := range []transport.Calls{transport.FromTo, transport.Msg, transport.Batch, transport.Post} {
		for _, c := range []cell{server("auto", bytesOf(1371), 3), server("auto", bytesOf(47), 37000)} {
			socket := c.on("udp").by(calls)
			if calls == transport.Post {
				socket = socket.by(transport.Batch)
			}
			rows = append(rows, row{
				name: "servers", title: fmt.Sprintf("%s, %v B, %d peers", calls, c.size, c.peers), subject: c.by(calls), maxLoss: noLoss,
				rivals: []rival{{socket, noWorse}},
			})
		}
	}
	return rows
}

// withBase gives r the base commit as its first rival, if that can do the work.
func (r row) withBase(commit string) row {
	c, can := r.subject.onBase()
	if !can {
		return r
	}
	base := rival{cell: c}
	if commit == release {
		base.target = r.overRelease
	}
	r.rivals = append([]rival{base}, r.rivals...)
	return r
}

// cells lists each cell once, and close in time to those that it is compared with.
func cells(chosen []section) (list []cell) {
	add := func(c cell) {
		if c != (cell{}) && !slices.Contains(list, c) {
			list = append(list, c)
		}
	}
	for _, s := range chosen {
		for _, r := range s.rows {
			add(r.subject)
			for _, other := range r.rivals {
				add(other.cell)
			}
		}
	}
	return list
}
