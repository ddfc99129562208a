package framed

import (
	"crypto/rand"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/xdpfab/xdpfab/internal/framed/session"
)

// port is what a process's ReusePort Listeners on one address have in common. Flows are
// dealt anew whenever one opens or closes, so each has to serve any peer and any step of a
// handshake. Another Listener has a port to itself.
type port struct {
	key portKey

	// doorMu guards these, the end of each Listener, and sends to its backlog.
	doorMu    sync.Mutex
	door      *session.Door
	link      link        // the door's
	listeners []*Listener // whose inner is open

	mu    sync.RWMutex
	peers map[netip.AddrPort]*Conn
}

// portKey is what the sockets of one SO_REUSEPORT group agree in.
type portKey struct {
	namespace uint64
	bound     netip.AddrPort
	onlyIPv6  bool
}

var sharedPorts = struct {
	sync.Mutex
	byKey map[portKey]*port
}{byKey: map[portKey]*port{}}

func newPort() *port {
	p := &port{peers: map[netip.AddrPort]*Conn{}}
	var seed [32]byte
	_, _ = rand.Read(seed[:]) // never fails
	epoch := time.Now()
	p.door = session.NewDoor(&p.link, func() time.Duration { return time.Since(epoch) }, seed)
	return p
}

// joinPort gives l its port. namespace is that of its socket.
func (l *Listener) joinPort(namespace uint64) {
	bound, _ := l.inner.Addrs()
	key := portKey{namespace, bound, l.options.Network == "udp6" && bound.Addr().IsUnspecified()}
	sharedPorts.Lock()
	defer sharedPorts.Unlock()
	p := sharedPorts.byKey[key]
	if p == nil || !l.options.ReusePort {
		p = newPort()
	}
	if l.options.ReusePort {
		p.key = key
		sharedPorts.byKey[key] = p
	}
	p.doorMu.Lock()
	defer p.doorMu.Unlock()
	l.port = p
	l.joined.Store(true)
	p.listeners = append(p.listeners, l)
}

// leave reports whether other Listeners remain.
func (p *port) leave(l *Listener) (others bool) {
	sharedPorts.Lock()
	defer sharedPorts.Unlock()
	p.doorMu.Lock()
	defer p.doorMu.Unlock()
	p.listeners = slices.DeleteFunc(p.listeners, func(other *Listener) bool { return other == l })
	if len(p.listeners) == 0 {
		delete(sharedPorts.byKey, p.key)
	}
	return len(p.listeners) > 0
}

// withRoom returns a Listener that can take one more peer, or nil. It prefers l, and
// needs doorMu.
func (p *port) withRoom(l *Listener) *Listener {
	if l.hasRoom() {
		return l
	}
	if i := slices.IndexFunc(p.listeners, (*Listener).hasRoom); i >= 0 {
		return p.listeners[i]
	}
	return nil
}

func (p *port) peer(addr netip.AddrPort) *Conn {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.peers[addr]
}

func (p *port) add(addr netip.AddrPort, c *Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.peers[addr] = c
}

// remove forgets c, whose address may have a new owner, but for its farewell.
func (p *port) remove(addr netip.AddrPort, c *Conn, farewell session.Farewell) {
	p.doorMu.Lock()
	defer p.doorMu.Unlock()
	p.door.Remember(farewell)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.peers[addr] == c {
		delete(p.peers, addr)
	}
}
