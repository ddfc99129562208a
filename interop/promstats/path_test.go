package promstats

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf/link"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/vishvananda/netlink"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/testenv"
)

// watched is a listener at A, and a kernel socket at B that sends to it.
type watched struct {
	*testing.T
	at   *testenv.Link
	e    *dgram.Endpoint
	peer *net.UDPConn
}

func (w *watched) check(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func watch(t *testing.T) *watched {
	t.Helper()
	w := &watched{T: t}
	p, err := testenv.NewPair(testenv.Options{})
	w.check(err)
	t.Cleanup(func() { w.check(p.Close()) })
	w.at = p.A
	addr := netip.AddrPortFrom(p.A.IPv4, 9000)
	w.check(p.A.Host.Do(func() (err error) {
		w.e, err = dgram.Config{Interface: p.A.Name}.Listen(t.Context(), "udp", addr.String())
		return err
	}))
	t.Cleanup(func() { w.check(w.e.Close()) })
	w.check(p.B.Host.Do(func() (err error) {
		w.peer, err = net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(addr))
		return err
	}))
	t.Cleanup(func() { w.check(w.peer.Close()) })
	return w
}

// gaugeBecomes waits for the gauge to be want, and then holds it against the
// kernel's own count of the datagrams that it delivered.
func (w *watched) gaugeBecomes(want uint64) {
	w.Helper()
	ctx, cancel := context.WithTimeout(w.Context(), 20*time.Second)
	defer cancel()
	text := fmt.Sprintf(`
# HELP xdpfab_fast_path 1 if the endpoint runs on AF_XDP, 0 if on the kernel.
# TYPE xdpfab_fast_path gauge
xdpfab_fast_path{endpoint="dns"} %d
`, want)
	for c := NewCollector(w.e, "dns"); ; {
		info := w.e.Info()
		wrong := testutil.CollectAndCompare(c, strings.NewReader(text), "xdpfab_fast_path")
		if wrong == nil {
			break
		}
		if _, err := w.e.WaitInfo(ctx, info); err != nil {
			w.Fatal(errors.Join(wrong, err))
		}
	}
	before, err := w.at.Host.UDPCounters()
	w.check(err)
	_, err = w.peer.Write([]byte("ping"))
	w.check(errors.Join(err, w.e.SetReadDeadline(time.Now().Add(20*time.Second))))
	_, err = w.e.Read(make([]byte, 16))
	w.check(err)
	after, err := w.at.Host.UDPCounters()
	w.check(err)
	if n := after.InDatagrams - before.InDatagrams; n != 1-want {
		w.Fatalf("the gauge is %d, and the kernel delivered %d of 1 datagram", want, n)
	}
}

// detach does what bpftool link detach does. It searches only this process's
// descriptors, for the link of this interface and its program.
func (w *watched) detach() {
	w.Helper()
	dev, err := w.at.Host.Netlink().LinkByIndex(w.at.Index)
	w.check(err)
	paths, err := filepath.Glob("/proc/self/fdinfo/*")
	w.check(err)
	ours := regexp.MustCompile(fmt.Sprintf(`(?s)link_type:\txdp\nlink_id:\t(\d+)\n.*prog_id:\t%d\n.*ifindex:\t%d\n`, dev.Attrs().Xdp.ProgId, w.at.Index))
	for _, path := range paths {
		info, _ := os.ReadFile(path) // the descriptor may be closed by now
		if m := ours.FindSubmatch(info); m != nil {
			id, err := strconv.ParseUint(string(m[1]), 10, 32)
			w.check(err)
			l, err := link.NewFromID(link.ID(id))
			w.check(err)
			w.check(errors.Join(l.Detach(), l.Close()))
			return
		}
	}
	w.Fatal("this process has no XDP link on the interface")
}

func TestFastPathGaugeFollowsTheSourceFilter(t *testing.T) {
	w := watch(t)
	w.gaugeBecomes(1)
	rule := netlink.NewRule()
	rule.Family, rule.Mark, rule.Table, rule.Priority = netlink.FAMILY_V4, 5, 100, 100
	w.check(errors.Join(w.at.Host.Sysctl("ipv4/conf/all/rp_filter", "2"), w.at.Host.Netlink().RuleAdd(rule)))
	w.gaugeBecomes(0)
	w.check(w.at.Host.Netlink().RuleDel(rule))
	w.gaugeBecomes(1)
}

func TestFastPathGaugeFollowsADetach(t *testing.T) {
	w := watch(t)
	w.gaugeBecomes(1)
	w.detach()
	w.gaugeBecomes(0)
	w.check(w.e.Attach(t.Context(), w.at.Name))
	w.gaugeBecomes(1)
}
