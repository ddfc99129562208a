// Package lab is a site on one machine: two hosts of its own on a veth pair,
// and a process with a core of its own in each.
package lab

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/xdpfab/xdpfab/internal/tool/perf/agent"
	"github.com/xdpfab/xdpfab/internal/tool/perf/transport"
	"github.com/xdpfab/xdpfab/testenv"
)

// MaxSize is the largest message that fits in a packet on the lab's link.
const MaxSize = 1472

// Port is the UDP port of a lab's first flow.
const Port = 9000

// Options shape a lab.
type Options struct {
	// Agent are the arguments that make this executable call [Serve].
	Agent []string
	// Sender and Receiver, if set, are other executables to run with those arguments.
	Sender, Receiver string
	// Queues is the link's number of queues, and Cores the most that each
	// process gets. 0 means 1.
	Queues, Cores int
	// Tuned moves the kernel's receive work to the receiver's core.
	Tuned bool
	// Segmented makes GSO buffers cross the link as packets, as on a wire.
	Segmented bool
}

// Lab is a perf.Site. Descriptors alone hold it, so it leaves nothing behind.
type Lab struct {
	opts             Options
	pair             *testenv.Pair
	sender, receiver *process
	threads          []int // the kernel's that receive
	polled           bool  // Fit has given the link a poll loop
}

// New builds a lab and starts its processes.
func New(o Options) (*Lab, error) {
	pair, err := testenv.NewPair(testenv.Options{Queues: o.Queues})
	if errors.Is(err, syscall.EPERM) {
		return nil, fmt.Errorf("create a network namespace: %w: run it with sudo", syscall.EPERM)
	}
	if err != nil {
		return nil, err
	}
	l := &Lab{opts: o, pair: pair}
	if err := l.build(); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

func (l *Lab) build() error {
	a, b := l.pair.A, l.pair.B
	coresA, coresB, err := splitCores(max(1, l.opts.Cores))
	if err != nil {
		return err
	}
	if l.opts.Segmented {
		if err := cmp.Or(throughNAPI(a, b, true), a.SetFeature("tx-udp-segmentation", false)); err != nil {
			return err
		}
	}
	if l.opts.Tuned {
		if l.threads, err = tune(a, b, coresB); err != nil {
			return err
		}
	}
	l.threads = append(l.threads, softirqThreads(coresB)...)
	if err := cmp.Or(hush(a, b), hush(b, a)); err != nil {
		return err
	}
	prefix := transport.PeerNet
	peers := &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
	if err := b.Host.Netlink().RouteAdd(&netlink.Route{LinkIndex: b.Index, Dst: peers, Gw: a.IPv4.AsSlice()}); err != nil {
		return os.NewSyscallError("add a route", err)
	}
	shared, err := newCounters()
	if err != nil {
		return err
	}
	defer shared.Close()
	if l.sender, err = start("the sender", a.Host, placement{cores: coresA}, l.opts.Sender, l.opts.Agent, shared); err != nil {
		return err
	}
	l.receiver, err = start("the receiver", b.Host, placement{cores: coresB, batch: l.opts.Tuned}, l.opts.Receiver, l.opts.Agent, shared)
	return err
}

// hush stops end's host from sending ARP and MLD. One such packet from the wrong
// core can move the link's poll loop there, and the link then drops a burst.
func hush(end, peer *testenv.Link) error {
	mac, err := peer.MAC()
	if err != nil {
		return err
	}
	entry := &netlink.Neigh{LinkIndex: end.Index, IP: peer.IPv4.AsSlice(), HardwareAddr: mac, State: netlink.NUD_PERMANENT}
	if err := end.Host.Netlink().NeighSet(entry); err != nil {
		return os.NewSyscallError("add a neighbour", err)
	}
	return end.Host.Sysctl("ipv6/conf/all/disable_ipv6", "1")
}

// Pair returns the sender's and the receiver's end of the link.
func (l *Lab) Pair() *testenv.Pair { return l.pair }

// Close ends the processes and lets go of the hosts.
func (l *Lab) Close() {
	l.sender.stop()
	l.receiver.stop()
	_ = l.pair.Close() // only closes descriptors
}

// Ends returns the two processes.
func (l *Lab) Ends() (sender, receiver agent.End) { return l.sender, l.receiver }

// Link names the kind of link.
func (l *Lab) Link() string {
	switch {
	case l.opts.Tuned && l.opts.Segmented:
		return "tuned+segmented"
	case l.opts.Tuned:
		return "tuned"
	case l.opts.Segmented:
		return "segmented"
	}
	return "default"
}

// Fit gives a job its address, a window that every receiver has room for, and
// the poll loop that it may need.
func (l *Lab) Fit(j agent.Job) (agent.Job, error) {
	sender, receiver, err := j.Transports()
	if err != nil {
		return j, err
	}
	j.Addr = netip.AddrPortFrom(l.pair.B.IPv4, Port)
	// A tuned receiver shares its core with the NAPI thread, so spinning would starve that.
	j.Sleep = l.opts.Tuned
	if j.Window == 0 && !j.Windowless {
		j.Window = transport.DefaultRing * 3 / 4 * sender.PerSlot(receiver, j.Sizes(), j.Batch)
	}
	// An XDP program gives veth a poll loop, so a polling socket gets one too.
	if receiver.NeedsNAPI != l.polled && !l.opts.Tuned && !l.opts.Segmented {
		l.polled = receiver.NeedsNAPI
		err = throughNAPI(l.pair.A, l.pair.B, l.polled)
	}
	return j, err
}

// Offloaded is the CPU time so far of the NAPI threads, and of ksoftirqd on the receiver's cores.
func (l *Lab) Offloaded() (total time.Duration) {
	for _, pid := range l.threads {
		total += cpuTime(pid)
	}
	return total
}
