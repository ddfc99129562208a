package host

import (
	"errors"
	"net/netip"
	"sync/atomic"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/notify"
)

// maxResolves bounds the neighbours that wait for the reader.
const maxResolves = 1024

type neighbourKey struct {
	link int
	addr netip.Addr
}

type neighbour struct {
	version    atomic.Uint64 // grows when anything below changes, and at the end
	mac        [6]byte
	stale      bool
	confirming bool // the kernel has been asked to confirm the stale entry
}

// neighbourTable holds the entries that can be sent to.
type neighbourTable struct {
	entries   map[neighbourKey]*neighbour
	newcomers *atomic.Uint64 // grows with each new entry
	// heard has the entries with an event since the reader's question, whose answer
	// may be older. It is nil while there is no question.
	heard map[neighbourKey]bool
}

func newNeighbourTable() neighbourTable {
	return neighbourTable{entries: map[neighbourKey]*neighbour{}, newcomers: new(atomic.Uint64)}
}

// Neighbour returns the MAC of addr on a link, if the kernel knows it. Asking
// counts as use: the kernel is told to confirm a stale entry, as it would be by
// a socket's traffic.
func (h *Host) Neighbour(link int, addr netip.Addr) (mac [6]byte, known bool, w notify.Watch) {
	h.mu.Lock()
	defer h.mu.Unlock()
	key := neighbourKey{link, addr}
	n := h.neighbours.entries[key]
	if n == nil {
		return mac, false, notify.NewWatch(h.neighbours.newcomers)
	}
	if n.stale && !n.confirming {
		n.confirming = h.askToResolve(key) // if the reader is too busy, a later lookup asks again
	}
	return n.mac, true, notify.NewWatch(&n.version)
}

// Resolve has the kernel start looking for addr on a link. It needs CAP_NET_ADMIN
// or CAP_NET_RAW.
func (h *Host) Resolve(link int, addr netip.Addr) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.askToResolve(neighbourKey{link, addr})
}

func (h *Host) askToResolve(key neighbourKey) (asked bool) {
	h.ask(func(w *work) {
		asked = len(w.resolve) < maxResolves
		if asked {
			w.resolve[key] = true
		}
	})
	return asked
}

func (h *Host) resolve(key neighbourKey) {
	q := h.reader.queries
	q.Lock()
	defer q.Unlock()
	request := func(kind, flags uint16, neighbourFlags byte) ([]byte, error) {
		head := q.begin(kind, flags, unix.SizeofNdMsg)
		head[0], head[10] = family(key.addr.Is4()), neighbourFlags
		native.PutUint32(head[4:], uint32(key.link))
		q.putAddr(unix.NDA_DST, key.addr)
		return q.ask()
	}
	// NTF_USE strips an entry of what an operator made of it, so look first, and
	// create only what is missing.
	flags := uint16(unix.NLM_F_ACK | unix.NLM_F_CREATE | unix.NLM_F_EXCL)
	if body, err := request(unix.RTM_GETNEIGH, 0, 0); err == nil {
		const fixed = unix.NUD_PERMANENT | unix.NUD_NOARP
		extended := attribute(body[unix.SizeofNdMsg:], netlink.NDA_FLAGS_EXT)
		if native.Uint16(body[8:])&fixed != 0 || body[10]&unix.NTF_EXT_LEARNED != 0 || extended != nil {
			return
		}
		flags = unix.NLM_F_ACK
	}
	if _, err := request(unix.RTM_NEWNEIGH, flags, unix.NTF_USE); errors.Is(err, unix.EPERM) {
		h.probe(key)
	}
}

func (h *Host) loadNeighbours() error {
	t := &h.neighbours
	h.Sync()
	h.mu.Lock()
	t.heard = map[neighbourKey]bool{}
	h.mu.Unlock()
	// A failure leaves no neighbours, and the kernel socket carries on.
	messages, err := h.dump(unix.RTM_GETNEIGH, make([]byte, unix.SizeofNdMsg))
	h.mu.Lock()
	defer h.mu.Unlock()
	for key := range t.entries {
		if !t.heard[key] {
			t.set(key, nil, 0)
		}
	}
	for _, m := range messages {
		if key, mac, state, ok := parseNeighbour(m); ok && !t.heard[key] {
			t.set(key, mac, state)
		}
	}
	t.heard = nil
	return err
}

func parseNeighbour(b []byte) (key neighbourKey, mac []byte, state uint16, ok bool) {
	if len(b) < unix.SizeofNdMsg || b[0] != unix.AF_INET && b[0] != unix.AF_INET6 || b[10]&unix.NTF_PROXY != 0 {
		return key, nil, 0, false
	}
	attrs := b[unix.SizeofNdMsg:]
	key = neighbourKey{int(native.Uint32(b[4:])), toAddr(attribute(attrs, unix.NDA_DST))}
	return key, attribute(attrs, unix.NDA_LLADDR), native.Uint16(b[8:]), true
}

func (t *neighbourTable) event(m syscall.NetlinkMessage) {
	key, mac, state, ok := parseNeighbour(m.Data)
	if !ok {
		return
	}
	if m.Header.Type == unix.RTM_DELNEIGH {
		mac = nil
	}
	t.set(key, mac, state)
	if t.heard != nil {
		t.heard[key] = true
	}
}

func (t *neighbourTable) set(key neighbourKey, mac []byte, state uint16) {
	const usable = unix.NUD_PERMANENT | unix.NUD_NOARP | unix.NUD_REACHABLE | unix.NUD_STALE | unix.NUD_DELAY | unix.NUD_PROBE
	n := t.entries[key]
	if n != nil {
		n.version.Add(1)
	}
	if len(mac) != 6 || state&usable == 0 {
		delete(t.entries, key)
		return
	}
	if n == nil {
		n = new(neighbour)
		t.entries[key] = n
		t.newcomers.Add(1)
	}
	n.mac = [6]byte(mac)
	n.stale = state&unix.NUD_STALE != 0
	n.confirming = false
}
