package dgram

import (
	"context"
	"net"
	"net/netip"
	"os"
)

// Adopt returns an endpoint on conn's socket, such as one from a predecessor's File
// or from systemd. It closes conn, unless it fails.
//
// The socket gives the address, the peer, and the mark, TOS and TTL that Config
// leaves zero. The endpoint serves on the kernel path at once, under PathXDP too,
// and takes or earns the fast path as soon as the interface is free. With an option that
// the rings cannot honour it stays there, and Info says which.
//
// It turns on IP_RECVTOS, and for a wildcard or a firewall IP_PKTINFO, so the recvmsg of
// another holder of the socket gets those too. The groups that the socket has joined stay
// with the kernel. ReusePort sockets keep their flows if they are adopted in the order of
// their binding.
func (c Config) Adopt(ctx context.Context, conn *net.UDPConn) (*Endpoint, error) {
	if conn == nil {
		return nil, &net.OpError{Op: "adopt", Net: "udp", Err: invalid("conn is nil: pass the socket to take over")}
	}
	o := c.options("udp", netip.AddrPort{}, netip.AddrPort{})
	o.Adopt = conn
	e, err := c.open(ctx, o)
	if err != nil {
		return nil, &net.OpError{Op: "adopt", Net: "udp", Err: err}
	}
	_ = conn.Close() // the endpoint has a duplicate
	return e, nil
}

// File returns a duplicate of the endpoint's kernel socket, to pass to a successor.
// Closing either leaves the other open. It turns UDP_GRO and the endpoint's IP_RECVERR
// off, as the successor may be a plain socket.
//
// A GSO batch can still be read as one datagram if it is being queued at that moment, or
// if the socket never empties.
func (e *Endpoint) File() (*os.File, error) {
	file, err := e.base.File()
	return file, e.fail("file", err)
}

// CloseRead leaves all that arrives from now on to the kernel socket, and that to
// whoever shares it. Reads return what the endpoint holds already, then io.EOF.
// Sending goes on. A framed endpoint needs its peer's word, so there it is EINVAL.
//
// What the socket held is read too, unless it is shared by File or Adopt.
func (e *Endpoint) CloseRead() error {
	if e.header != 0 {
		return e.fail("close", invalid("a framed endpoint has to hear its peer: use CloseWrite or Close"))
	}
	return e.fail("close", e.base.CloseRead())
}
