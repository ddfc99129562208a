package dgram

import (
	"context"
	"net"
	"net/netip"

	"github.com/xdpfab/xdpfab/internal/framed"
	"github.com/xdpfab/xdpfab/internal/framed/wire"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// Listener serves any number of framed peers on one port and one set of rings.
// Its peers are endpoints that Dial with Config.Framed.
//
// It is safe for concurrent use, and its errors are *net.OpError.
//
// Calls from forged addresses do not keep a real caller out. Beyond about 3,000 of them
// on the link, that needs CAP_NET_ADMIN or CAP_NET_RAW, and room under gc_thresh3.
type Listener struct {
	l    *framed.Listener
	port *Endpoint // plain, and never given to the application
}

var _ net.Listener = (*Listener)(nil)

// ListenFramed returns a Listener bound to address, which is as for Listen. It
// implies Config.Framed. The settings of the path and the rings are for the port,
// and the others for each accepted endpoint. ctx bounds the call, not the Listener.
func (c Config) ListenFramed(ctx context.Context, network, address string) (*Listener, error) {
	local, err := resolve(ctx, network, address)
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Err: err}
	}
	plain := c
	plain.Framed, plain.Pack = false, false
	plain.KeepAlive, plain.ConfirmTimeout = 0, min(c.ConfirmTimeout, 0)
	l := new(Listener)
	l.l, err = framed.Listen(c.options(network, local, netip.AddrPort{}), c.framing(),
		func(o layer.Options) (_ layer.Layer, _ layer.Base, err error) {
			if l.port, err = plain.open(ctx, o); err != nil {
				return nil, nil, err
			}
			return l.port.c, l.port.base, nil
		})
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Addr: net.UDPAddrFromAddrPort(local), Err: withNetTypes("bind", local, err)}
	}
	return l, nil
}

// Accept is AcceptEndpoint without a context. What it returns is an *Endpoint.
func (l *Listener) Accept() (net.Conn, error) {
	e, err := l.AcceptEndpoint(context.Background())
	if err != nil {
		return nil, err
	}
	return e, nil
}

// AcceptEndpoint waits for the next peer, and returns a framed endpoint that is
// connected to it, with its own seqs, completions, deadlines and ending. Up to 128
// peers wait to be accepted. Further ones are told that the Listener is busy, and
// keep calling.
//
// The endpoint's methods that would change the shared socket fail with EINVAL.
func (l *Listener) AcceptEndpoint(ctx context.Context) (*Endpoint, error) {
	conn, err := l.l.Accept(ctx)
	if err != nil {
		return nil, l.port.fail("accept", err)
	}
	e := &Endpoint{
		unused: l.port.unused, base: conn.Guard(), network: l.port.network, linger: l.port.linger,
		header: wire.HeaderSize, levels: allLevels,
	}
	return e.stack(conn), nil
}

// Close ends every Accept, and aborts the peers that were not accepted yet, unless another
// Listener of the process shares the port and has room. As with TCP,
// accepted endpoints go on working. The port is free once they are closed too.
func (l *Listener) Close() error { return l.port.fail("close", l.l.Close()) }

// Addr returns the bound address, a *net.UDPAddr.
func (l *Listener) Addr() net.Addr { return l.port.LocalAddr() }

// Info says how the port runs at this moment.
func (l *Listener) Info() Info {
	info := l.port.Info()
	info.MaxPayload = max(0, info.MaxPayload-wire.HeaderSize)
	return info
}

// Stats counts the port's packets, of all peers and with the protocol's own. Stray
// is those of no connection, and calls that were turned away.
func (l *Listener) Stats() Stats { return Stats(l.l.Stats()) }

// Attach is [Endpoint.Attach] for the port.
func (l *Listener) Attach(ctx context.Context, iface string) error { return l.port.Attach(ctx, iface) }

// Control is [Endpoint.Control] for the port.
func (l *Listener) Control(fn func(fd uintptr)) error { return l.port.Control(fn) }
