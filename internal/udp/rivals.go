package udp

import (
	"encoding/binary"
	"maps"
	"net/netip"
	"sync"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// allies are the cookies of this process's sockets whose steering allows for each other.
var allies = struct {
	sync.Mutex
	cookies map[uint64]int // how many Sockets have each
}{cookies: map[uint64]int{}}

// ally precedes the bind, so that nobody takes the socket for a rival.
func (s *Socket) ally() {
	s.cookie, _ = unix.GetsockoptUint64(s.fd, unix.SOL_SOCKET, unix.SO_COOKIE)
	allies.Lock()
	defer allies.Unlock()
	allies.cookies[s.cookie]++
}

// unally follows the close.
func (s *Socket) unally() {
	if s.cookie == 0 {
		return
	}
	allies.Lock()
	defer allies.Unlock()
	allies.cookies[s.cookie]--
	if allies.cookies[s.cookie] == 0 {
		delete(allies.cookies, s.cookie)
	}
}

func addAllies(to map[uint64]int) {
	allies.Lock()
	defer allies.Unlock()
	maps.Copy(to, allies.cookies)
}

// Rivals are the sockets to which the kernel gives datagrams for a listener's address and port.
type Rivals struct{ Listening, Connected bool }

// Shareable reports whether another socket can be bound to the port.
func (s *Socket) Shareable() (shareable bool) {
	_ = s.Control(func(int) error {
		shareable = s.sharing() != ""
		return nil
	})
	return shareable
}

// sharing names the options that allow that.
func (s *Socket) sharing() string {
	addr, port := s.option(unix.SOL_SOCKET, unix.SO_REUSEADDR) != 0, s.option(unix.SOL_SOCKET, unix.SO_REUSEPORT) != 0
	switch {
	case addr && port:
		return "SO_REUSEADDR and SO_REUSEPORT"
	case addr:
		return "SO_REUSEADDR"
	case port:
		return "SO_REUSEPORT"
	}
	return ""
}

// Rivals asks the kernel, from a thread in the socket's namespace.
func (s *Socket) Rivals() (r Rivals, err error) {
	local, _ := s.Local()
	own := map[uint64]int{}
	err = s.Control(func(fd int) error {
		cookie, err := unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_COOKIE)
		own[cookie] = 1
		return err
	})
	if err != nil {
		return r, err
	}
	addAllies(own) // before and after, as sockets open and close meanwhile
	bound, err := socketsOn(local.Port())
	addAllies(own)
	for _, b := range bound {
		// A wildcard comes after one address, and the rings take no group that others can hear.
		serves := b.addr == local.Addr() || local.Addr().IsUnspecified() && s.Carries(b.addr)
		if own[b.cookie] == 0 && serves && !b.addr.IsMulticast() {
			r.Connected = r.Connected || b.connected
			r.Listening = r.Listening || !b.connected
		}
	}
	return r, err
}

type boundSocket struct {
	addr      netip.Addr
	connected bool
	cookie    uint64
}

// diagRequest is struct inet_diag_req_v2.
type diagRequest [56]byte

func (r *diagRequest) Len() int          { return len(r) }
func (r *diagRequest) Serialize() []byte { return r[:] }

// socketsOn lists the UDP sockets of one port. Package netlink could only list all of a host's.
func socketsOn(port uint16) (bound []boundSocket, err error) {
	const statesAt, portAt = 4, 8                                // in the request
	const peerPortAt, addrAt, cookieAt, cookieEnd = 6, 8, 44, 52 // in struct inet_diag_msg
	for _, family := range []byte{unix.AF_INET, unix.AF_INET6} {
		body := &diagRequest{family, unix.IPPROTO_UDP}
		native.PutUint32(body[statesAt:], ^uint32(0))
		binary.BigEndian.PutUint16(body[portAt:], port)
		request := nl.NewNetlinkRequest(nl.SOCK_DIAG_BY_FAMILY, unix.NLM_F_DUMP)
		request.AddData(body)
		messages, err := request.Execute(unix.NETLINK_SOCK_DIAG, nl.SOCK_DIAG_BY_FAMILY)
		if err != nil {
			return bound, err
		}
		for _, m := range messages {
			if len(m) < cookieEnd {
				continue
			}
			b := boundSocket{netip.AddrFrom16([16]byte(m[addrAt:])).Unmap(), native.Uint16(m[peerPortAt:]) != 0, 0}
			b.cookie = uint64(native.Uint32(m[cookieAt:])) | uint64(native.Uint32(m[cookieAt+4:]))<<32
			if family == unix.AF_INET {
				b.addr = netip.AddrFrom4([4]byte(m[addrAt:]))
			}
			bound = append(bound, b)
		}
	}
	return bound, nil
}
