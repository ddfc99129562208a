//go:build linux

package netfilter

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/packet"
)

// tracker asks conntrack. It opens nothing before there is a ruleset, and sends
// no query before there is an entry, as a query loads conntrack's modules.
type tracker struct {
	host *host.Host

	sync.Mutex
	count           *os.File // the sysctl nf_conntrack_count
	conn            ctnetlink
	refused, closed bool // refused: the last query got no answer
}

// Tracked reports whether conntrack lets a flow bypass it: its entry exists and
// shows no NAT, or conntrack is not in use. Call it after the kernel has passed
// one of the flow's datagrams. The entry then lives as if the kernel were to see
// more of them for hold. Tracked may wait for the kernel.
func (w *Watcher) Tracked(local, peer netip.AddrPort, hold time.Duration) bool {
	flow := tuple{packet.Bare(local), packet.Bare(peer)}
	if all := w.findings(); flow.from.Addr().Is6() && !all.ipv6 || !flow.from.Addr().Is6() && !all.ipv4 {
		return true
	}
	t := &w.conntrack
	t.Lock()
	defer t.Unlock()
	used, err := t.inUse()
	tracked := err == nil
	if used {
		tracked, err = t.prolong(flow, hold)
	}
	if err != nil && !t.refused {
		t.refused = true
		wake(w.wakeRuleset) // so that State says so
	}
	return tracked
}

// prolong reports false, and changes nothing, if the entry is missing or shows NAT.
func (t *tracker) prolong(flow tuple, hold time.Duration) (bool, error) {
	if t.conn == nil {
		if err := t.host.Do(t.conn.open); err != nil {
			return false, err
		}
	}
	e, err := t.conn.get(flow)
	if err == nil && e.reply != e.original.mirror() {
		return false, nil
	}
	if err == nil && hold > 0 {
		left := e.timeout + 1 // the kernel rounds down to seconds
		err = t.conn.setTimeout(flow, left+uint32((hold+time.Second-1)/time.Second))
	}
	if errors.Is(err, unix.ENOENT) {
		return false, nil
	}
	return err == nil, err
}

// inUse reports whether the namespace has any entry. Anybody may read that.
func (t *tracker) inUse() (bool, error) {
	if t.closed {
		return false, net.ErrClosed
	}
	if t.count == nil {
		if err := t.host.Do(t.openCount); t.count == nil {
			return false, err
		}
	}
	count, err := reread(t.count)
	return err == nil && count != "0\n", err
}

// openCount opens nothing, and returns nil, if conntrack is not loaded.
func (t *tracker) openCount() (err error) {
	if t.count, err = os.Open("/proc/sys/net/netfilter/nf_conntrack_count"); errors.Is(err, fs.ErrNotExist) {
		_, err = os.Stat("/proc/sys/net") // which a sandbox may hide
	}
	return err
}

// blind says why Tracked would get no answer, or returns "".
func (t *tracker) blind() string {
	t.Lock()
	defer t.Unlock()
	used, err := t.inUse()
	if err == nil && (used || t.refused) {
		nobody := netip.AddrPortFrom(netip.IPv4Unspecified(), 1)
		_, err = t.prolong(tuple{nobody, nobody}, 0)
	}
	t.refused = err != nil
	switch {
	case err == nil:
		return ""
	case errors.Is(err, unix.EPERM):
		return "conntrack cannot be asked about NAT without CAP_NET_ADMIN"
	}
	return fmt.Sprintf("conntrack cannot be asked about NAT (%v): load nf_conntrack_netlink", err)
}

func (t *tracker) close() {
	t.Lock()
	defer t.Unlock()
	t.closed = true
	_ = t.count.Close()
	t.conn.close()
}
