// Package dnsconn batches the replies of a server that answers each request on
// a goroutine of its own, as miekg/dns does.
//
//	e, err := dgram.Listen("udp", "198.18.0.2:53")
//	…
//	server := &dns.Server{PacketConn: dnsconn.New(e), Handler: handler}
package dnsconn

import (
	"errors"
	"net"
	"os"
	"runtime"
	"sync/atomic"
	"syscall"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"

	"github.com/xdpfab/xdpfab/dgram"
)

// New wraps an endpoint from Listen. Closing either closes both.
//
// Replies written at about the same time share one system call, and a lone reply
// waits for no timer. WriteTo may return before its datagram has left, so a
// later failure shows only in the endpoint's Completions and Stats.
//
// On a wildcard address, a reply leaves from the address that was asked, if WriteTo
// gets the *net.UDPAddr that ReadFrom returned.
//
// The result also has the endpoint's File method, with which CoreDNS passes the socket
// on in a reload.
func New(e *dgram.Endpoint) net.PacketConn { return newConn(e) }

func newConn(e *dgram.Endpoint) *conn {
	wildcard := e.LocalAddr().(*net.UDPAddr).IP.IsUnspecified()
	if wildcard { // each fails on an endpoint that lacks its family
		_ = ipv4.NewPacketConn(e).SetControlMessage(ipv4.FlagDst, true)
		_ = ipv6.NewPacketConn(e).SetControlMessage(ipv6.FlagDst, true)
	}
	return &conn{PacketConn: e, e: e, wildcard: wildcard}
}

type conn struct {
	net.PacketConn
	e        *dgram.Endpoint
	wildcard bool
	flushing atomic.Bool // a writer has yielded, and will flush
}

func (c *conn) File() (*os.File, error) { return c.e.File() }

func (c *conn) ReadFrom(p []byte) (int, net.Addr, error) {
	if !c.wildcard {
		return c.e.ReadFrom(p)
	}
	var oob [128]byte
	n, oobn, _, from, err := c.e.ReadMsgUDPAddrPort(p, oob[:])
	if err != nil {
		return 0, nil, err
	}
	return n, newClient(from, oob[:oobn]), nil
}

func (c *conn) WriteTo(p []byte, addr net.Addr) (int, error) {
	to, ok := addr.(*net.UDPAddr)
	if !ok || to == nil || to.Port != int(uint16(to.Port)) {
		return c.e.WriteTo(p, addr) // which says what is wrong
	}
	m := dgram.Message{Data: p, Peer: to.AddrPort(), Local: asked(to)}
	if _, err := c.e.SendMsg(m, dgram.More); errors.Is(err, syscall.EMSGSIZE) {
		n, _, err := c.e.WriteMsgUDP(p, sourceOption(m.Local), to) // the kernel fragments it
		return n, err
	} else if err != nil {
		return 0, err
	}
	if c.flushing.CompareAndSwap(false, true) {
		// The handlers that are ready to run add their replies meanwhile.
		runtime.Gosched()
		c.flushing.Store(false)
		c.e.Flush()
	}
	return len(p), nil
}
