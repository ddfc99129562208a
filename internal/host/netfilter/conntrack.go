//go:build linux

package netfilter

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/packet"
	"github.com/xdpfab/xdpfab/internal/ruleset"
)

var (
	errTranslated = errors.New("it is under NAT (see `conntrack -L`)")
	errHelped     = errors.New("a helper or a setting of conntrack has to see its datagrams (see `conntrack -L`)")
)

// tracker asks conntrack. It opens nothing before the first question, as one loads
// conntrack's modules.
type tracker struct {
	host *host.Host

	sync.Mutex
	conn     ctnetlink
	timeouts [2]*os.File // the sysctls for a flow without a reply, and with one
	closed   bool
}

// Entry returns conntrack's entry for a flow, or the zero value if it has none. Its
// error says why the flow must not bypass conntrack. Entry may wait for the kernel.
func (w *Watcher) Entry(local, peer netip.AddrPort) (ruleset.Entry, error) {
	const plain = ruleset.SeenReply | ruleset.Assured | ruleset.Confirmed | ruleset.SrcNATDone | ruleset.DstNATDone
	flow := tuple{packet.Bare(local), packet.Bare(peer)}
	var e entry
	err := w.conntrack.use(func(c *ctnetlink) (err error) {
		e, err = c.get(flow)
		return err
	})
	switch {
	case errors.Is(err, unix.ENOENT):
		return ruleset.Entry{}, nil
	case errors.Is(err, unix.EPERM):
		return ruleset.Entry{}, errors.New("conntrack cannot be asked without CAP_NET_ADMIN")
	case err != nil:
		return ruleset.Entry{}, fmt.Errorf("conntrack cannot be asked (%w): load nf_conntrack_netlink", err)
	case e.reply != e.original.mirror():
		return ruleset.Entry{}, errTranslated
	case e.helped || e.status&^plain != 0:
		return ruleset.Entry{}, errHelped
	}
	return ruleset.Entry{Exists: true, Inbound: e.original != flow, Status: e.status, Mark: e.mark}, nil
}

// Prolong does to a lasting flow's entry what one of its datagrams would, if that came
// after hold. If it fails, the entry ends, and Entry shows that.
func (w *Watcher) Prolong(local, peer netip.AddrPort, e ruleset.Entry, hold time.Duration) {
	t := &w.conntrack
	_ = t.use(func(c *ctnetlink) error {
		sysctl := t.timeouts[0]
		if e.Replied() {
			sysctl = t.timeouts[1]
			e.Status |= ruleset.Assured
		}
		text, _ := reread(sysctl)
		seconds, err := strconv.Atoi(strings.TrimSpace(text))
		if err != nil {
			return err
		}
		return c.update(tuple{packet.Bare(local), packet.Bare(peer)}, e.Status, uint32(seconds)+uint32(hold/time.Second))
	})
}

func (t *tracker) use(fn func(*ctnetlink) error) error {
	t.Lock()
	defer t.Unlock()
	if t.closed {
		return net.ErrClosed
	}
	if t.conn == nil {
		if err := t.host.Do(t.open); err != nil {
			return err
		}
	}
	return fn(&t.conn)
}

func (t *tracker) open() error {
	if err := t.conn.open(); err != nil {
		return err
	}
	for i, name := range []string{"udp_timeout", "udp_timeout_stream"} {
		t.timeouts[i], _ = os.Open("/proc/sys/net/netfilter/nf_conntrack_" + name) // see Prolong
	}
	return nil
}

func (t *tracker) close() {
	t.Lock()
	defer t.Unlock()
	t.closed = true
	for _, f := range t.timeouts {
		_ = f.Close()
	}
	t.conn.close()
}
