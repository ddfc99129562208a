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
	conn     *ctnetlink
	timeouts [2]timeout // for a flow without a reply, and with one
	closed   bool
}

// timeout is a sysctl, which is read at most once a second.
type timeout struct {
	file   *os.File
	value  int
	readAt time.Time
}

func (t *timeout) seconds() (_ int, err error) {
	if time.Since(t.readAt) > time.Second {
		text, _ := reread(t.file)
		if t.value, err = strconv.Atoi(strings.TrimSpace(text)); err == nil {
			t.readAt = time.Now()
		}
	}
	return t.value, err
}

// Entry returns conntrack's entry for a flow and its time left, or zeros if there is none.
// Its error says why the flow must not bypass conntrack. Entry may wait for the kernel.
func (w *Watcher) Entry(local, peer netip.AddrPort) (_ ruleset.Entry, left time.Duration, err error) {
	const plain = ruleset.SeenReply | ruleset.Assured | ruleset.Confirmed | ruleset.SrcNATDone | ruleset.DstNATDone
	flow := tuple{packet.Bare(local), packet.Bare(peer)}
	var e entry
	err = w.conntrack.use(func(c *ctnetlink) (err error) {
		e, err = c.get(flow)
		return err
	})
	switch {
	case errors.Is(err, unix.ENOENT):
		return ruleset.Entry{}, 0, nil
	case errors.Is(err, unix.EPERM):
		return ruleset.Entry{}, 0, errors.New("conntrack cannot be asked without CAP_NET_ADMIN")
	case err != nil:
		return ruleset.Entry{}, 0, fmt.Errorf("conntrack cannot be asked (%w): load nf_conntrack_netlink", err)
	case e.reply != e.original.mirror():
		return ruleset.Entry{}, 0, errTranslated
	case e.helped || e.status&^plain != 0:
		return ruleset.Entry{}, 0, errHelped
	}
	return ruleset.Entry{Exists: true, Inbound: e.original != flow, Status: e.status, Mark: e.mark}, e.left, nil
}

// Prolong does to a lasting flow's entry what one of its datagrams would, if that came
// after hold. If it fails, the entry ends, and Entry shows that.
func (w *Watcher) Prolong(local, peer netip.AddrPort, e ruleset.Entry, hold time.Duration) {
	t := &w.conntrack
	_ = t.use(func(c *ctnetlink) error {
		sysctl := &t.timeouts[0]
		if e.Replied() {
			sysctl = &t.timeouts[1]
			e.Status |= ruleset.Assured
		}
		seconds, err := sysctl.seconds()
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
	return fn(t.conn)
}

func (t *tracker) open() (err error) {
	if t.conn, err = openCtnetlink(); err != nil {
		return err
	}
	for i, name := range []string{"udp_timeout", "udp_timeout_stream"} {
		t.timeouts[i].file, _ = os.Open("/proc/sys/net/netfilter/nf_conntrack_" + name) // see Prolong
	}
	return nil
}

func (t *tracker) close() {
	t.Lock()
	defer t.Unlock()
	t.closed = true
	for _, sysctl := range t.timeouts {
		_ = sysctl.file.Close()
	}
	if t.conn != nil {
		t.conn.close()
	}
}
