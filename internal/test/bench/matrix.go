package main

import (
	"slices"

	"github.com/xdpfab/xdpfab/internal/tool/perf/agent"
	"github.com/xdpfab/xdpfab/internal/tool/perf/transport"
)

// endless is more peers than a run has requests, so each flow has one datagram.
const endless = 1 << 28

var (
	small, quic, large = bytesOf(64), bytesOf(1200), bytesOf(1400)
	mixed, little      = transport.Size{Min: 64, Max: 1200}, transport.Size{Min: 16, Max: 256}

	idle = cell{setting: setting{link: plain}, test: agent.Idle, transport: "xdp", size: small}
	// topLoad is the most that a socket answers. Paced servers get a share of it.
	topLoad = server("udp", 1000)
)

// row is a group of targets, with what else belongs in their picture.
type row struct {
	name, title string
	targets     []target
	beside      []cell
}

var rows = []row{
	{"rate64", "Rate, 64 B", []target{
		atLeast(3.5, rate("xdp-poll", small), rate("mmsg", small)),
		atLeast(2, rate("xdp-poll", small), rate("raw", small)),
		atLeast(2, rate("xdp-poll", small), rate("mmsg-poll", small)),
		atLeast(0.95, rate("xdp", small), rate("raw", small)),
		shown(rate("xdp", small), rate("mmsg", small)),
		shown(rate("xdp", small), rate("udp", small)),
		shown(rate("xdp-poll", small), rate("udp", small)),
	}, []cell{rate("auto", small), rate("framed", small)}},
	{"multicast", "Multicast, 64 B", []target{
		atLeast(0.9, rate("xdp", small).toGroup(), rate("xdp", small)),
	}, nil},
	{"rate1400", "Rate, 1400 B", []target{
		atLeast(3, rate("xdp-poll", large), rate("mmsg", large)),
		shown(rate("xdp-poll", large), rate("mmsg-poll", large)),
		atLeast(0.9, rate("xdp", large), rate("raw", large)),
		shown(rate("xdp", large), rate("mmsg", large)),
	}, []cell{rate("udp", large)}},
	{"mixed", "Rate, 64-1200 B", []target{
		atLeast(2.5, rate("xdp-poll", mixed), rate("mmsg", mixed)),
		shown(rate("xdp-poll", mixed), rate("mmsg-poll", mixed)),
		shown(rate("xdp", mixed), rate("mmsg", mixed)),
	}, nil},
	{"auto", "To a socket, 1200 B", []target{
		atLeast(0.8, rate("auto", quic).to("gso"), rate("gso", quic)),
	}, nil},
	{"auto", "To a socket, 64-1200 B", []target{
		atLeast(0.95, rate("auto", mixed).to("mmsg"), rate("xdp", mixed).to("mmsg")),
	}, nil},
	{"tuned", "Rate, tuned, 64 B", []target{
		shown(rate("xdp", small).on(tuned), rate("mmsg", small).on(tuned)),
		atLeast(1, rate("xdp", small).on(tuned), rate("gso", small).on(segmented)),
	}, nil},
	{"packed", "Packed, 64 B", []target{
		atLeast(20, rate("packed", small), rate("mmsg", small)),
		shown(rate("packed", small).on(tuned), rate("gso", small)),
	}, nil},
	{"packed", "Packed, 16-256 B", nil, []cell{rate("packed-kernel", little)}},
	{"kernel", "Kernel path, 64 B", nil, []cell{rate("kernel", small)}},
	{"kernel", "Kernel path, 1400 B", []target{
		atLeast(0.8, rate("kernel", large), rate("gso", large)),
	}, []cell{rate("gso", large).on(segmented)}},
	{"latency", "Round trip, 64 B", []target{
		atMost(1.1, roundTrip("xdp-poll"), roundTrip("xdp")),
		shown(roundTrip("udp"), roundTrip("xdp")),
		atLeast(1.25, roundTrip("udp-spin"), roundTrip("xdp")),
		atLeast(1, roundTrip("udp-spin"), roundTrip("xdp")).of(p99),
	}, []cell{roundTrip("raw")}},
	{"peers", "Replies", []target{
		atLeast(0.8, server("xdp", 10000), server("xdp", 1)),
		atLeast(0.9, server("xdp", 10000).churned(), server("xdp", 10000)),
	}, nil},
	{"million", "Replies", []target{
		atLeast(0.7, server("xdp", 1000000).overIPv6(), server("xdp", 1).overIPv6()),
	}, nil},
	{"echo", "Echo server", []target{
		atMost(1, server("auto", 1000).at(10), topLoad.at(10)).of(cpu),
		atMost(1, server("auto", 1000).at(50), topLoad.at(50)).of(cpu),
	}, nil},
	{"firewall", "Firewall, 64 B", []target{
		atLeast(0.9, rate("auto", small).firewalled(), rate("auto", small)),
		atLeast(0.9, server("auto", endless).firewalled(), server("udp", endless).firewalled()),
	}, nil},
	{"firewall", "Firewall, 64-1200 B", []target{
		atLeast(0.9, rate("auto", mixed).firewalled(), rate("auto", mixed)),
	}, nil},
	{"cost", "Own cost, 64 B", []target{
		shown(benchmark("Send"), benchmark("Copy")),
		atMost(2, benchmark("Recv"), benchmark("Copy")),
		atMost(1.5, benchmark("SendTo"), benchmark("Send")),
		shown(benchmark("SendMsg"), benchmark("Send")),
		shown(benchmark("SendDeadline"), benchmark("Send")),
		atMost(1.4, benchmark("Echo"), benchmark("Send")).plus(benchmark("Recv")),
		atMost(1.5, benchmark("Read"), benchmark("Recv")),
		atMost(1.2, benchmark("Recv6"), benchmark("Recv")),
		atLeast(1.8, benchmark("ReusePort1"), benchmark("ReusePort2")),
		atMost(4, benchmark("Idle64"), benchmark("Idle4")),
	}, []cell{benchmark("SendBatch")}},
	{"cost", "MaxDelay of 100 µs", []target{
		atMost(250, benchmark("MaxDelay"), cell{}).of(wait),
	}, nil},
	{"idle", "Idle endpoint", []target{
		atMost(0.5, idle, cell{}).of(coreShare),
	}, nil},
}

// cells lists each cell once, and close in time to those it is compared with.
func cells(chosen []row) (list []cell) {
	add := func(c, near cell) {
		if c == (cell{}) || slices.Contains(list, c) {
			return
		}
		at := len(list)
		if i := slices.Index(list, near); i >= 0 {
			at = i + 1
		}
		list = slices.Insert(list, at, c)
	}
	for _, r := range chosen {
		for _, t := range r.targets {
			if t.a.load > 0 {
				add(topLoad, cell{})
			}
			add(t.b, t.a)
			add(t.a, t.b)
			add(t.extra, t.b)
		}
		for _, c := range r.beside {
			add(c, cell{})
		}
	}
	return list
}
