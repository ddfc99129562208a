// Package wgbind carries a wireguard-go device's traffic on an endpoint.
//
//	bind := wgbind.New(dgram.Config{}, netip.Addr{})
//	dev := device.NewDevice(tunnel, bind, logger)
package wgbind

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strconv"
	"sync"

	"golang.zx2c4.com/wireguard/conn"

	"github.com/xdpfab/xdpfab/dgram"
)

// Bind is a conn.Bind. The device opens and closes it, again with each change of
// its port.
type Bind struct {
	host string

	mu   sync.RWMutex
	cfg  dgram.Config
	open *session // nil while closed
}

// session lasts from an Open to its Close. A new mark replaces its endpoint,
// under Bind.mu.
type session struct{ e *dgram.Endpoint }

var _ conn.Bind = (*Bind)(nil)

// New returns a Bind that listens on addr with cfg. The zero addr means every
// address of both families.
func New(cfg dgram.Config, addr netip.Addr) *Bind {
	b := &Bind{cfg: cfg}
	if addr.IsValid() {
		b.host = addr.String()
	}
	return b
}

// Endpoint returns the endpoint now in use, for its Info and Stats, or nil while
// the Bind is closed.
func (b *Bind) Endpoint() *dgram.Endpoint {
	b.mu.RLock()
	defer b.mu.RUnlock()
	if b.open == nil {
		return nil
	}
	return b.open.e
}

// Open listens on port, or on a free one if that is 0.
func (b *Bind) Open(port uint16) ([]conn.ReceiveFunc, uint16, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.open != nil {
		return nil, 0, conn.ErrBindAlreadyOpen
	}
	e, err := b.listen(b.cfg, port)
	if err != nil {
		return nil, 0, err
	}
	b.open = &session{e}
	r := &receiver{bind: b, session: b.open, e: e}
	return []conn.ReceiveFunc{r.receive}, portOf(e), nil
}

func (b *Bind) listen(cfg dgram.Config, port uint16) (*dgram.Endpoint, error) {
	return cfg.Listen(context.Background(), "udp", net.JoinHostPort(b.host, strconv.Itoa(int(port))))
}

func portOf(e *dgram.Endpoint) uint16 { return e.LocalAddr().(*net.UDPAddr).AddrPort().Port() }

// Close releases the endpoint, and ends the function that Open returned.
func (b *Bind) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := b.open
	if s == nil {
		return nil
	}
	b.open = nil
	return release(s.e)
}

// release ignores the fate of the last datagrams, which would make the device
// give up a change of port.
func release(e *dgram.Endpoint) error {
	e.Flush()
	return e.Abort()
}

// SetMark sets dgram.Config.Mark. An endpoint's mark is fixed, so an open Bind
// listens anew on the same port. If that fails it keeps its old mark.
func (b *Bind) SetMark(mark uint32) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.open == nil || mark == b.cfg.Mark {
		b.cfg.Mark = mark
		return nil
	}
	port, marked := portOf(b.open.e), b.cfg
	marked.Mark = mark
	if err := release(b.open.e); err != nil {
		return err
	}
	e, err := b.listen(marked, port)
	if err == nil {
		b.cfg, b.open.e = marked, e
		return nil
	}
	e, again := b.listen(b.cfg, port)
	if again != nil {
		b.open = nil
		return errors.Join(err, again)
	}
	b.open.e = e
	return err
}

// BatchSize is the most that Send takes, and that one receive gives.
func (*Bind) BatchSize() int { return conn.IdealBatchSize }

// ParseEndpoint reads a peer's address, such as "198.18.0.2:51820".
func (*Bind) ParseEndpoint(s string) (conn.Endpoint, error) {
	addr, err := netip.ParseAddrPort(s)
	if err != nil {
		return nil, err
	}
	return &peer{dst: netip.AddrPortFrom(addr.Addr().Unmap(), addr.Port())}, nil
}

// Send sends bufs as one batch, from the address that the peer last wrote to. Once the
// host has lost that address, the route chooses another.
func (b *Bind) Send(bufs [][]byte, to conn.Endpoint) error {
	p, ok := to.(*peer)
	if !ok {
		return conn.ErrWrongEndpointType
	}
	e := b.Endpoint()
	if e == nil {
		return net.ErrClosed
	}
	src := p.SrcIP()
	sent, err := send(e, bufs, src, p.dst)
	if src.IsValid() && refusesSource(err) {
		p.ClearSrc()
		_, err = send(e, bufs[sent:], netip.Addr{}, p.dst)
	}
	return err
}
