package soak

import (
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

// round is the number of faults that has each kind at each end.
const round = 12

// fault injects the ith fault and repairs it. It reports whether that empties a neighbour table.
func (r *run) fault(i int, f nettest.Family) (resolves bool) {
	t, s := r.t, r.streams[i%2]
	t.Helper()
	e, here, there := s.from, s.out, s.into
	kind := i % round / 2
	// Where the kernel may drop what arrives, it would count a merged packet only once.
	allowGRO(t, here, kind == 2 || kind > 3)
	switch kind {
	case 0: // too short for the endpoints to have heard of it
		r.takeDown(here, r.streams[1-i%2])
		nettest.Check(t, here.Up())
	case 1:
		r.takeDown(here, r.streams[1-i%2])
		time.Sleep(30 * time.Millisecond)
		nettest.Check(t, here.Up())
	case 2:
		nettest.Check(t, here.Host.Netlink().NeighDel(&netlink.Neigh{LinkIndex: here.Index, IP: f.Addr(there, 0).Addr().AsSlice()}))
	case 3:
		nettest.Check(t, here.SetMAC(net.HardwareAddr{2, 0, 0, 0, byte(i >> 8), byte(i)}))
	case 4:
		nettest.Detach(t, here)
		r.receiveByKernel(e)
		nettest.Check(t, e.Attach(t.Context(), here.Name))
	case 5: // IPv6 has no rp_filter, and stays on the fast path
		undo := nettest.FilterSources(t, here.Host)
		if f == nettest.IPv4 {
			r.receiveByKernel(e)
		}
		undo()
	}
	return kind <= 3
}

// takeDown chooses a moment when nothing is on its way into l. veth would free that,
// and count it nowhere, whoever had sent it. The other direction goes on.
func (r *run) takeDown(l *testenv.Link, incoming *stream) {
	r.t.Helper()
	incoming.sending.Lock()
	defer incoming.sending.Unlock()
	r.until("what is on its way", func() bool { return incoming.highest.Load() == incoming.accepted.Load() })
	nettest.Check(r.t, l.Down())
}

// receiveByKernel waits until e's kernel socket has received a whole window.
func (r *run) receiveByKernel(e *dgram.Endpoint) {
	r.t.Helper()
	goal := e.Stats().KernelReceived + window
	r.until("the move to the kernel path", func() bool { return e.Stats().KernelReceived >= goal })
}

// prepare has l announce a new MAC, ask again soon for a lost answer, and keep
// its receive queue through a detach.
func prepare(t *testing.T, l *testenv.Link) {
	t.Helper()
	nettest.KeepPolling(t, l)
	// With TSO, which needs this, veth goes round that queue while the peer has no program.
	nettest.Check(t, l.SetFeature("tx-scatter-gather", false))
	for name, value := range map[string]string{
		"ipv4/conf/%s/arp_notify": "1", "ipv6/conf/%s/ndisc_notify": "1",
		"ipv4/neigh/%s/retrans_time_ms": "100", "ipv6/neigh/%s/retrans_time_ms": "100", "ipv4/neigh/%s/locktime": "0",
	} {
		nettest.Check(t, l.Host.Sysctl(fmt.Sprintf(name, l.Name), value))
	}
}

func allowGRO(t *testing.T, l *testenv.Link, allow bool) {
	t.Helper()
	bytes := 0
	if allow {
		bytes = 1 << 16
	}
	nettest.Check(t, l.Host.Netlink().LinkSetGROMaxSize(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: l.Index}}, bytes))
}

// notOurs is the kernel's count of IPv6 packets for an address that h did not have. After
// a link has come up, its addresses get their routes a moment later.
func notOurs(t *testing.T, h *testenv.Host) (n uint64) {
	t.Helper()
	text := nettest.In(t, h, func() ([]byte, error) { return os.ReadFile("/proc/thread-self/net/snmp6") })
	_, rest, _ := strings.Cut(string(text), "Ip6InAddrErrors")
	_, err := fmt.Sscan(rest, &n)
	nettest.Check(t, err)
	return n
}

// misaddressed is the kernel's count of frames that reached l for another MAC.
// Package netlink does not decode it.
func misaddressed(t *testing.T, l *testenv.Link) uint64 {
	t.Helper()
	const rxOtherhostDropped = 24 * 8 // in struct rtnl_link_stats64
	replies := nettest.In(t, l.Host, func() ([][]byte, error) {
		req, msg := nl.NewNetlinkRequest(unix.RTM_GETLINK, unix.NLM_F_ACK), nl.NewIfInfomsg(unix.AF_UNSPEC)
		msg.Index = int32(l.Index)
		req.AddData(msg)
		return req.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWLINK)
	})
	attrs, err := nl.ParseRouteAttrAsMap(replies[0][unix.SizeofIfInfomsg:])
	nettest.Check(t, err)
	stats := attrs[unix.IFLA_STATS64].Value
	if len(stats) < rxOtherhostDropped+8 {
		t.Fatal("the kernel does not count frames for other hosts: use Linux 5.19 or later")
	}
	return binary.NativeEndian.Uint64(stats[rxOtherhostDropped:])
}
